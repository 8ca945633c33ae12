/* Requests that find, make and remove names. */
#include <fcntl.h>
#include <unistd.h>

#include "fs/loop.h"
#include "fs/posix/copy.h"
#include "fs/posix/create.h"
#include "fs/posix/operations.h"

/*
 * The kernel may still use a deleted inode, for an O_PATH descriptor, a working directory or an
 * open in progress. It sends FORGET only after the unlink has returned. A file up to this size is
 * kept open until then, so that such users get no ESTALE.
 */
#define KEPT_MAXIMUM (64 * KIB)

/* Replies with @err, or else with the entry for @name in the held @parent, and drops @parent. */
static void reply_entry(fuse_req_t req, struct node *parent, const char *name, int err)
{
	struct fuse_entry_param entry;
	struct backing_stat stat;
	struct node *node;

	if (!err)
		err = retry_lookup(req, parent, name, &stat, &node);
	if (!err && !S_ISDIR(stat.st.st_mode))
		directory_note_lookup(req, parent);
	node_drop(parent);
	/* A missing name is not cached, so a file made behind the mount appears at once. */
	if (err) {
		reply_result(req, err);
		return;
	}
	entry = entry_of(node, &stat.st);
	if (fuse_reply_entry(req, &entry))
		node_forget(node, 1);
}

void fs_lookup(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	int fd = node_hold(node_of(parent));

	if (fd < 0)
		reply_result(req, fd);
	else
		reply_entry(req, node_of(parent), name, 0);
}

void fs_forget(fuse_req_t req, fuse_ino_t ino, uint64_t lookups)
{
	node_forget(node_of(ino), lookups);
	fuse_reply_none(req);
}

void fs_forget_multi(fuse_req_t req, size_t count, struct fuse_forget_data *forgets)
{
	for (size_t i = 0; i < count; i++)
		node_forget(node_of(forgets[i].ino), forgets[i].nlookup);
	fuse_reply_none(req);
}

static void create_and_reply(fuse_req_t req, struct node *parent, struct creation what)
{
	int fd = node_hold(parent);

	if (fd < 0)
		reply_result(req, fd);
	else
		reply_entry(req, parent, what.name, create_as_caller(req, parent, what));
}

void fs_mknod(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode, dev_t device)
{
	create_and_reply(req, node_of(parent),
			 (struct creation){ .name = name, .mode = mode, .device = device });
}

void fs_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode)
{
	create_and_reply(req, node_of(parent),
			 (struct creation){ .name = name, .mode = S_IFDIR | mode });
}

void fs_symlink(fuse_req_t req, const char *target, fuse_ino_t parent, const char *name)
{
	create_and_reply(req, node_of(parent),
			 (struct creation){ .name = name, .mode = S_IFLNK, .target = target });
}

/* Holds both or neither. */
static int hold_two(struct node *first, struct node *second)
{
	int fd = node_hold(first);

	if (fd < 0)
		return fd;
	fd = node_hold(second);
	if (fd < 0) {
		node_drop(first);
		return fd;
	}
	return 0;
}

void fs_link(fuse_req_t req, fuse_ino_t ino, fuse_ino_t parent, const char *name)
{
	struct node *node = node_of(ino), *directory = node_of(parent);
	int err = hold_two(node, directory);

	if (err) {
		reply_result(req, err);
		return;
	}
	err = checked(linkat(AT_FDCWD, FD_PATH(node->fd), directory->fd, name, AT_SYMLINK_FOLLOW));
	reply_entry(req, directory, name, err);
	node_drop(node);
}

/*
 * Call once the file @id has lost a name. If that was its last name and nobody has it open, this
 * makes the engines and the node close it, so that its space is free once @node is dropped. @node
 * is held, or NULL.
 */
static void free_space(fuse_req_t req, struct node *node, const struct file_id *id)
{
	struct backing_stat stat;
	bool known = node && !backing_stat(node->fd, "", &stat);

	/* A remote filesystem may still report the old link count. */
	if (known && stat.st.st_nlink && !node->remote)
		return;
	if (node && node_is_shared(node)) {
		retry_cancel(req);
		loop_await_releases(node_ino(node));
		if (node->opens)
			return;
	}
	if (id->type == S_IFREG)
		gpu_evict_deleted(id->device, id->ino);
	if (known && !stat.st.st_nlink && (uint64_t)stat.st.st_blocks * S_BLKSIZE > KEPT_MAXIMUM)
		node_discard(node, &stat.st);
}

static int remove_name(fuse_req_t req, struct node *parent, const char *name, int flags)
{
	int fd = node_hold(parent), err;
	struct file_id id = { 0 };
	struct node *node;

	if (fd < 0)
		return fd;
	node = node_hold_named(parent, name, &id);
	copy_prepare_unlink(parent, name, &id);
	err = checked(unlinkat(fd, name, flags));
	if (node && !err)
		node_move(node, parent, name, NULL, NULL);
	if (!err)
		free_space(req, node, &id);
	if (node)
		node_drop(node);
	node_drop(parent);
	return err;
}

void fs_unlink(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	reply_result(req, remove_name(req, node_of(parent), name, 0));
}

void fs_rmdir(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	reply_result(req, remove_name(req, node_of(parent), name, AT_REMOVEDIR));
}

void fs_rename(fuse_req_t req, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
	       const char *new_name, unsigned flags)
{
	struct node *from = node_of(parent), *to = node_of(new_parent), *source, *target;
	struct file_id source_id = { 0 }, target_id = { 0 };
	int err = hold_two(from, to);

	if (err) {
		reply_result(req, err);
		return;
	}
	source = node_hold_named(from, name, &source_id);
	target = node_hold_named(to, new_name, &target_id);
	copy_prepare_unlink(from, name, &source_id);
	copy_prepare_unlink(to, new_name, &target_id);
	err = checked(renameat2(from->fd, name, to->fd, new_name, flags));
	if (target && !err)
		node_move(target, to, new_name, flags & RENAME_EXCHANGE ? from : NULL, name);
	if (source && !err)
		node_move(source, from, name, to, new_name);
	if (!err && !(flags & RENAME_EXCHANGE))
		free_space(req, target, &target_id);
	if (target)
		node_drop(target);
	if (source)
		node_drop(source);
	node_drop(to);
	node_drop(from);
	reply_result(req, err);
}
