/*
 * The inodes that the kernel knows. A node remembers its names and its identity rather than a
 * descriptor, so their number is not bound by RLIMIT_NOFILE. Thread-safe.
 *
 * A node whose names no longer lead to it gives -ESTALE, on which the kernel looks the path up
 * again and repeats the call.
 */
#ifndef FS_POSIX_NODE_H
#define FS_POSIX_NODE_H

#include <fuse_lowlevel.h>
#include <stdatomic.h>
#include <uthash.h>

#include "fs/backing.h"

struct node {
	struct file_id id;
	bool remote, nested; /* as in struct backing_stat */

	struct stat *_Atomic last_stat; /* set by node_discard() */

	/* Private to the files that include node_table.h. */
	int fd;		/* O_PATH, or -1 */
	unsigned holds; /* users of fd */
	uint64_t refs;	/* the kernel's lookups, names inside it, holds */
	uint64_t moved; /* table_moves() at its last rename or unlink */
	struct name *names;
	bool unlisted;		     /* lookups no longer find it */
	struct idle_list *idle_list; /* while fd is open and unused */
	struct node *prev, *next;
	UT_hash_handle hh;

	/* Stamps of what the kernel caches. */
	_Atomic uint64_t attributes_stamp, content_stamp;
	_Atomic uint64_t refreshed_stamp; /* see gpu/refresh.c */

	/* file.c */
	atomic_uint opens, writers;
	int backing_id; /* for passthrough, or 0 */
	struct file *files;
	_Atomic uint64_t copy_size; /* of the disk cache's copy that files read, or 0 */

	_Atomic uint64_t bytes_read; /* as far as the daemon sees; for fetching.c */

	/*
	 * mapping.c: the opens that allow a writable mapping, and how many are known to have none
	 */
	_Atomic uint64_t mappable_opens, unmapped_opens;
	_Atomic uint64_t mapping_checked_ns;

	/* directory.c */
	_Atomic uint64_t listed_ns;
	atomic_bool listed_attributes;
	_Atomic pid_t lister;
	atomic_uint entries;	     /* in the last listing */
	atomic_uint listed_children; /* subdirectories listed since then */
};

/* Takes over @fd, the root's O_PATH descriptor. Keeps up to @spare descriptors for later use. */
int node_start(int fd, unsigned spare);

struct node *node_of(fuse_ino_t ino);
fuse_ino_t node_ino(const struct node *node);

/* Counts one lookup of @name in @parent, which the caller holds. */
int node_lookup(struct node *parent, const char *name, struct backing_stat *stat,
		struct node **out);

/*
 * The same for the file @fd, whose @name may be NULL. The node comes back held. A file that has
 * just been @created gets a new node: a server may have given it the inode number of a deleted file
 * whose node still exists.
 */
int node_adopt(struct node *parent, const char *name, int fd, bool created,
	       struct backing_stat *stat, struct node **out);

void node_forget(struct node *node, uint64_t lookups);

/* Returns an O_PATH descriptor that is valid until node_drop(), or -errno. */
int node_hold(struct node *node);
void node_drop(struct node *node);

/*
 * Holds the node that @name in the held @parent leads to, or returns NULL if there is none. Call it
 * before taking that name away, so that the node can still reach its file. *@id is set if the name
 * exists.
 */
struct node *node_hold_named(struct node *parent, const char *name, struct file_id *id);

/* Gives -ESTALE, once, if the store has a later version of the held @node as a new inode. */
int node_check_current(struct node *node);

/* Whether anyone but the caller holds @node. */
bool node_is_shared(struct node *node);

/*
 * For a deleted file. Makes node_drop() close the descriptor, which would otherwise stay open for
 * as long as the kernel knows the node. GETATTR is then answered from @st.
 */
void node_discard(struct node *node, const struct stat *st);

/* Splits @node off: lookups of its file get a new node from now on. False if it was already. */
bool node_split(struct node *node);
bool node_is_unlisted(const struct node *node);

/* Records that the held @node lost a name and, unless @new_parent is NULL, gained another. */
void node_move(struct node *node, struct node *parent, const char *name, struct node *new_parent,
	       const char *new_name);

/* Adds one to the listed_children of the directory that holds @node. */
void node_count_listing(struct node *node);

/* Forgets the names of the held @node. Returns whether it had any. */
bool node_orphan(struct node *node);

#endif
