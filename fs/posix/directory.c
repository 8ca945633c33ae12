/*
 * Listing directories. Sending attributes with the names saves `ls -l` a request for each file, and
 * costs a plain `ls` a stat of each. So they go only to threads that have been seen to look up what
 * they listed.
 */
#include "fs/posix/file.h"
#include "fs/posix/operations.h"

#define REPLY_MAXIMUM (128 * KIB)

/* What a listing costs, in requests such as a GETATTR. */
#define LISTING_REQUESTS    3
#define ENTRIES_PER_REQUEST 8

static _Atomic pid_t stat_threads[256]; /* a cache, indexed by thread id */

static _Atomic pid_t *stat_thread_slot(pid_t thread)
{
	return &stat_threads[(unsigned)thread % ARRAY_SIZE(stat_threads)];
}

/* Callers outside our PID namespace are all thread 0, and always get attributes. */
static bool wants_attributes(fuse_req_t req)
{
	pid_t thread = fuse_req_ctx(req)->pid;

	return fs.options.cache_time_ms && (!thread || *stat_thread_slot(thread) == thread);
}

void directory_note_lookup(fuse_req_t req, const struct node *parent)
{
	pid_t thread = fuse_req_ctx(req)->pid;

	if (parent->lister == thread)
		*stat_thread_slot(thread) = thread;
}

/*
 * Whether the kernel may keep its cached listing. Listing again is the cheapest way to renew
 * attributes that are missing or have expired. The kernel also drops the attributes of each
 * subdirectory that it lists, because the access time changes.
 */
static bool may_keep_listing(fuse_req_t req, const struct node *node)
{
	return now_ns() - node->listed_ns < fs.options.cache_time_ms * NS_PER_MS &&
	       node->listed_children <= LISTING_REQUESTS + node->entries / ENTRIES_PER_REQUEST &&
	       (node->listed_attributes || !wants_attributes(req));
}

void fs_opendir(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *fi)
{
	struct node *node = node_of(ino);
	struct backing_stat stat;
	int err = file_open(req, node, false, fi, &stat);

	if (err) {
		reply_result(req, err);
		return;
	}
	node->lister = fuse_req_ctx(req)->pid;
	fi->cache_readdir = fs.options.cache_time_ms > 0;
	fi->keep_cache &= may_keep_listing(req, node);
	if (fuse_reply_open(req, fi))
		file_close(file_of(fi));
}

static int seek(struct file *directory, off_t offset)
{
	if (!directory->stream)
		directory->stream = fdopendir(directory->fd);
	if (!directory->stream)
		return negative_errno();
	if (offset != directory->position) {
		seekdir(directory->stream, offset);
		directory->position = offset;
		directory->pending = NULL;
	}
	return 0;
}

struct listing {
	fuse_req_t req;
	struct node *node;
	bool plus;	 /* the reply has room for attributes */
	bool attributes; /* every entry gets them */
	char *data;
	size_t used, size;
};

static bool sends_attributes(const struct listing *listing, const struct dirent *found)
{
	if (!strcmp(found->d_name, ".") || !strcmp(found->d_name, ".."))
		return false;
	/* Even a walk that wants only names looks up each directory. */
	return listing->attributes || (found->d_type == DT_DIR && !listing->node->remote);
}

/* Returns whether the entry fitted in the reply. */
static bool append(struct listing *listing, const struct dirent *found)
{
	struct fuse_entry_param entry = {
		.attr.st_ino = backing_ino(listing->node->id.device, found->d_ino),
		.attr.st_mode = DTTOIF(found->d_type),
	};
	size_t room = listing->size - listing->used, size;
	char *at = listing->data + listing->used;
	const char *name = found->d_name;
	struct backing_stat stat;
	struct node *node;

	if (!listing->plus) {
		size = fuse_add_direntry(listing->req, at, room, name, &entry.attr, found->d_off);
	} else {
		size = fuse_add_direntry_plus(listing->req, NULL, 0, name, NULL, 0);
		if (size <= room && sends_attributes(listing, found) &&
		    !node_lookup(listing->node, name, &stat, &node))
			entry = entry_of(node, &stat.st);
		fuse_add_direntry_plus(listing->req, at, room, name, &entry, found->d_off);
	}
	if (size > room)
		return false;
	listing->used += size;
	return true;
}

static int fill(struct listing *listing, struct file *directory)
{
	for (;;) {
		errno = 0;
		if (!directory->pending)
			directory->pending = readdir(directory->stream);
		if (!directory->pending)
			return -errno;
		if (!append(listing, directory->pending))
			return 0;
		listing->node->entries++;
		directory->position = directory->pending->d_off;
		directory->pending = NULL;
	}
}

static void list(fuse_req_t req, struct file *directory, size_t size, off_t offset, bool plus)
{
	struct listing listing = {
		.req = req,
		.node = directory->node,
		.plus = plus,
		.attributes = plus && wants_attributes(req),
		.size = MIN(size, REPLY_MAXIMUM),
	};
	int err = seek(directory, offset);

	if (!offset) {
		listing.node->listed_ns = now_ns();
		listing.node->listed_attributes = listing.attributes;
		listing.node->entries = listing.node->listed_children = 0;
		node_count_listing(listing.node);
	}
	listing.data = malloc(listing.size);
	if (!err)
		err = listing.data ? fill(&listing, directory) : -ENOMEM;
	/* Entries carry lookup counts, so send them. The next request meets the error again. */
	if (err && !listing.used)
		reply_result(req, err);
	else
		fuse_reply_buf(req, listing.data, listing.used);
	free(listing.data);
}

void fs_readdir(fuse_req_t req, fuse_ino_t ino UNUSED, size_t size, off_t offset,
		struct fuse_file_info *fi)
{
	list(req, file_of(fi), size, offset, false);
}

void fs_readdirplus(fuse_req_t req, fuse_ino_t ino UNUSED, size_t size, off_t offset,
		    struct fuse_file_info *fi)
{
	list(req, file_of(fi), size, offset, true);
}
