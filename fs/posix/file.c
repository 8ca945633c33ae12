#include "fs/posix/file.h"

#include <pthread.h>
#include <unistd.h>
#include <utlist.h>

#include "fs/fetch/check.h"
#include "fs/posix/caller.h"
#include "fs/posix/copy.h"
#include "fs/posix/create.h"
#include "fs/posix/fetching.h"
#include "fs/posix/lock.h"
#include "fs/posix/operations.h"
#include "fs/quota.h"
#include "fs/wire.h"
#include "gpuio/util/stamp.h"

/*
 * The flags that the backing descriptor shares with the caller's. O_APPEND and O_DIRECT come with
 * each request instead: fcntl() changes them, and they must not apply to mapped pages.
 */
#define SHARED_FLAGS (O_ACCMODE | O_SYNC | O_DSYNC | O_NOATIME)

/* A file changed this recently may change again without getting another stamp. */
#define SETTLE_NS	 (20 * NS_PER_MS)
#define REMOTE_SETTLE_NS (2 * NS_PER_S)

static pthread_mutex_t open_lock = PTHREAD_MUTEX_INITIALIZER;
static struct file *open_files;

/* An open file has its own descriptor, its node's, and perhaps one for direct I/O. */
static unsigned descriptors_for(int flags)
{
	return flags & O_DIRECT ? 3 : 2;
}

static int file_new(fuse_req_t req, int flags, struct file **out)
{
	uid_t uid = fuse_req_ctx(req)->uid;
	int err = quota_take(uid, descriptors_for(flags));
	struct file *file;

	if (err)
		return err;
	file = calloc(1, sizeof(*file));
	if (!file) {
		quota_return(uid, descriptors_for(flags));
		return -ENOMEM;
	}
	file->fd = file->direct_fd = file->copy.fd = -1;
	file->flags = flags;
	file->uid = uid;
	*out = file;
	return 0;
}

static void file_free(struct file *file)
{
	if (file->stream)
		closedir(file->stream);
	else if (file->fd >= 0)
		close(file->fd);
	if (file->direct_fd >= 0)
		close(file->direct_fd);
	copy_close(file);
	if (file->node)
		node_drop(file->node);
	quota_return(file->uid, descriptors_for(file->flags));
	free(file);
}

/*
 * For passthrough the kernel opens the backing file a second time, and turns a refusal into EIO.
 * An object store admits one writer, and a server may check the mode of a file just created.
 */
static int try_second_open(fuse_req_t req, const struct file *file)
{
	int fd;

	if (!file->node->remote || !file_is_writable(file) || !wire_has_passthrough())
		return 0;
	if (file_is_upload(file))
		return -ESTALE;
	caller_become_writer(req, true);
	fd = backing_reopen(file->fd, file->flags & (O_ACCMODE | O_APPEND));
	caller_leave();
	if (fd < 0)
		return fd;
	close(fd);
	return 0;
}

/*
 * The kernel wants all opens of an inode to share one backing id, or none to have any. It writes
 * with the credentials under which that id was made, so those must not be root's for a user.
 */
static void choose_backing(fuse_req_t req, const struct file *file)
{
	struct node *node = file->node;

	if (node->id.type != S_IFREG || !wire_has_passthrough() || fetching_needs_reads(file))
		return;
	caller_become_writer(req, node->remote);
	node->backing_id = wire_backing_open(req, file_data_fd(file));
	caller_leave();
}

/* With the lock held. */
static void join_node(struct file *file)
{
	struct node *node = file->node;

	node->opens++;
	node->writers += file_is_writable(file);
	node->copy_size = file->copy.fd >= 0 ? file->source.origin.size : 0;
	file->passthrough = node->backing_id;
	file->shared |= file->prefetched && file->source.pages == STORE_DROPS_PAGES;
	DL_APPEND(open_files, file);
	DL_APPEND2(node->files, file, prev_of_node, next_of_node);
}

static int attach(fuse_req_t req, struct file *file, bool retried, struct fuse_file_info *fi)
{
	struct node *node = file->node;
	int refusal = try_second_open(req, file), err;

	pthread_mutex_lock(&open_lock);
	err = copy_match_node(file, retried);
	/* The kernel's own open skips the local check of the mode, so EACCES proves nothing. */
	if (!err && node->backing_id && refusal != -EACCES)
		err = refusal;
	if (err == -ESTALE)
		node_split(node);
	if (!err && !node->opens && !refusal)
		choose_backing(req, file);
	if (!err)
		join_node(file);
	pthread_mutex_unlock(&open_lock);
	fi->fh = (uintptr_t)file;
	return err;
}

void file_close(struct file *file)
{
	struct node *node = file->node;

	lock_release(file);
	gpu_release(&file->gpu);
	fetching_end(file);
	pthread_mutex_lock(&open_lock);
	DL_DELETE(open_files, file);
	DL_DELETE2(node->files, file, prev_of_node, next_of_node);
	if (!node->files)
		node->copy_size = 0;
	node->writers -= file_is_writable(file);
	if (!--node->opens && node->backing_id) {
		wire_backing_close(node->backing_id);
		node->backing_id = 0;
	}
	pthread_mutex_unlock(&open_lock);
	file_free(file);
}

void file_close_all(void)
{
	struct file *file, *next;

	DL_FOREACH_SAFE(open_files, file, next)
		file_close(file);
}

/* This is tried under passthrough too, where the kernel would turn a refused O_DIRECT into EIO. */
static int open_direct(struct file *file)
{
	int fd;

	if (!(file->flags & O_DIRECT) || file_is_upload(file))
		return 0;
	if (file->direct_fd >= 0)
		close(file->direct_fd);
	file->direct_fd = -1;
	fd = backing_reopen(file_data_fd(file), (file->flags & SHARED_FLAGS) | O_DIRECT);
	if (fd >= 0)
		file->direct_fd = fd;
	return fd == -EINVAL ? fd : 0;
}

static int open_backing(fuse_req_t req, struct file *file)
{
	int flags = file->flags & (SHARED_FLAGS | O_TRUNC), fd;

	if (flags & O_TRUNC)
		caller_become_writer(req, file->node->remote);
	fd = backing_reopen(file->node->fd, flags);
	if (fd == -EPERM && (file->flags & O_APPEND)) /* an append-only file */
		fd = backing_reopen(file->node->fd, flags | O_APPEND);
	caller_leave();
	if (fd < 0)
		return fd;
	file->fd = fd;
	return open_direct(file);
}

/* For a cacheable file, whose @stat must not come from the kernel's cache. */
static int open_and_check(fuse_req_t req, struct file *file, struct backing_stat *stat)
{
	const struct node *node = file->node;
	bool early = node->remote && store_allows_early_check(node->id.device), answered;
	struct check check;
	int err;

	if (early)
		check_begin(&check, node->fd);
	err = open_backing(req, file);
	answered = early && check_end(&check, stat);
	return err || answered ? err : backing_stat_fresh(file->fd, stat);
}

/*
 * Where each open of the store's file drops the pages that have been fetched, a reader takes a
 * duplicate of an earlier one's descriptor, if the file is as it was then.
 */
static bool share_backing(struct file *file, struct backing_stat *stat)
{
	const struct file *other;
	struct origin then = { 0 }, now;

	if (!file->prefetched)
		return false;
	pthread_mutex_lock(&open_lock);
	LL_FOREACH2(file->node->files, other, next_of_node)
		if (other->shared && !other->source.settles_at)
			break;
	if (other) {
		then = other->source.origin;
		file->fd = fcntl(other->fd, F_DUPFD_CLOEXEC, 0);
	}
	pthread_mutex_unlock(&open_lock);
	if (file->fd < 0)
		return false;
	if (!backing_stat_fresh(file->fd, stat)) {
		now = origin_of(then.name, stat);
		file->shared = origin_equal(&then, &now) && !file->node->writers;
	}
	if (!file->shared) {
		close(file->fd);
		file->fd = -1;
	}
	return file->shared;
}

/* Splits the node off if its opens use passthrough. Returns whether they do. */
static bool leave_passthrough(struct node *node)
{
	bool passes;

	pthread_mutex_lock(&open_lock);
	passes = node->backing_id;
	if (passes)
		node_split(node);
	pthread_mutex_unlock(&open_lock);
	return passes;
}

static int open_and_examine(fuse_req_t req, struct file *file, struct backing_stat *stat)
{
	int err = node_check_current(file->node);

	if (!err && file_may_change(file))
		err = copy_prepare_write(file->node);
	/*
	 * Check before opening: an upload that then got ESTALE would already have emptied the file.
	 */
	if (!err && file_is_upload(file) && leave_passthrough(file->node))
		err = -ESTALE;
	fetching_choose(file);
	if (!err && !share_backing(file, stat))
		err = file->cacheable ? open_and_check(req, file, stat)
				      : open_backing(req, file) ?: backing_stat(file->fd, "", stat);
	if (!err)
		fetching_describe(file, stat);
	return err;
}

/* Returns whether the kernel's cached content is of the version @stat, and records that version. */
static bool revalidate(struct node *node, const struct backing_stat *stat, bool mappable)
{
	uint64_t changed = ns_of(stat->st.st_ctim);
	bool settled =
		clock_ns(CLOCK_REALTIME) > changed + (node->remote ? REMOTE_SETTLE_NS : SETTLE_NS);
	/* An open sees what was closed before it, however long attributes are cached. */
	bool outdated = atomic_exchange(&node->attributes_stamp, stat->stamp) != stat->stamp;

	if ((mappable && mapping_expect(node)) || outdated)
		fuse_lowlevel_notify_inval_inode(fs.session, node_ino(node), -1, 0);
	return atomic_exchange(&node->content_stamp, settled ? stat->stamp : 0) == stat->stamp;
}

/* Whether @file allows writes through a mapping that the daemon would not see. */
static bool is_mappable(const struct file *file)
{
	return file->passthrough && (file->flags & O_ACCMODE) == O_RDWR;
}

int file_open(fuse_req_t req, struct node *node, bool retried, struct fuse_file_info *fi,
	      struct backing_stat *stat)
{
	struct file *file;
	int err = file_new(req, fi->flags, &file);

	if (err)
		return err;
	err = node_hold(node);
	if (err < 0)
		goto free_file;
	file->node = node;
	err = open_and_examine(req, file, stat) ?: attach(req, file, retried, fi);
	if (err)
		goto free_file;
	if (file->copy.fd >= 0 && !file->passthrough)
		open_direct(file);
	fetching_start(req, file);
	fi->keep_cache = revalidate(node, stat, is_mappable(file));
	return 0;

free_file:
	file_free(file);
	return err;
}

/*
 * Size and times miss writes through a mapping. The library marks the files that it opens by name
 * with O_NONBLOCK. For those, the kernel keeps its pages only if stamp_update() shows that the file
 * is unchanged.
 */
static bool may_keep_cache(const struct file *file)
{
	uint64_t known = file->node->refreshed_stamp, stamp = known;

	return !(file->flags & O_NONBLOCK) || file_is_writable(file) ||
	       (known && !stamp_update(file_data_fd(file), &stamp) && stamp == known);
}

/* Call right before replying. */
static void choose_data_path(struct fuse_file_info *fi)
{
	struct file *file = file_of(fi);

	/* A reader's close and exit must not depend on the daemon. */
	fi->noflush = !file_is_writable(file);
	if (!file->passthrough) {
		/*
		 * A write-only file needs no second cache, and direct_io keeps appends in one
		 * piece.
		 */
		fi->direct_io = (file->flags & O_ACCMODE) == O_WRONLY;
		fi->keep_cache = fi->keep_cache && may_keep_cache(file);
		return;
	}
	fi->keep_cache = false;
	if (file->direct_fd >= 0)
		close(file->direct_fd);
	file->direct_fd = -1;
	wire_pass_through(fi, file->node->backing_id);
}

void fs_open(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *fi)
{
	struct node *node = node_of(ino), *retried = retry_end(req);
	struct backing_stat stat;
	int err = file_open(req, node, node == retried, fi, &stat);

	/* The file was replaced behind the mount, and only other opens keep this node alive. */
	if (!err && !stat.st.st_nlink && node != retried && node_orphan(node)) {
		file_close(file_of(fi));
		err = -ESTALE;
	}
	if (retried)
		node_drop(retried);
	if (err == -ESTALE)
		retry_expect(req);
	if (err) {
		reply_node_error(req, node, err);
		return;
	}
	choose_data_path(fi);
	if (fuse_reply_open(req, fi))
		file_close(file_of(fi));
}

static int create_backing(fuse_req_t req, struct node *parent, const char *name, mode_t mode,
			  struct file *file, struct backing_stat *stat)
{
	bool named = strcmp(name, WIRE_NO_NAME) != 0;
	struct creation what = { .name = named ? name : ".", .mode = mode, .open = true };
	int fd;

	what.flags = file->flags & SHARED_FLAGS;
	what.flags |= named ? O_CREAT | O_EXCL : O_TMPFILE | (file->flags & O_EXCL);
	fd = create_as_caller(req, parent, what);
	/* The name appeared behind the mount. The kernel must look it up and check permissions. */
	if (fd == -EEXIST && !(file->flags & O_EXCL)) {
		retry_expect(req);
		return -ESTALE;
	}
	if (fd < 0)
		return fd;
	file->fd = fd;
	return node_adopt(parent, named ? name : NULL, fd, true, stat, &file->node);
}

void fs_create(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
	       struct fuse_file_info *fi)
{
	struct fuse_entry_param entry;
	struct backing_stat stat;
	struct file *file;
	int err = file_new(req, fi->flags, &file);

	if (err)
		goto reply;
	err = node_hold(node_of(parent));
	if (err < 0)
		goto free_file;
	err = create_backing(req, node_of(parent), name, mode, file, &stat);
	node_drop(node_of(parent));
	if (err)
		goto free_file;
	err = open_direct(file) ?: attach(req, file, true, fi);
	if (err) {
		node_forget(file->node, 1);
		goto free_file;
	}

	if (is_mappable(file))
		mapping_expect(file->node);
	entry = entry_of(file->node, &stat.st);
	choose_data_path(fi);
	if (fuse_reply_create(req, &entry, fi)) {
		node_forget(file->node, 1);
		file_close(file);
	}
	return;

free_file:
	file_free(file);
reply:
	reply_result(req, err);
}

void fs_flush(fuse_req_t req, fuse_ino_t ino UNUSED, struct fuse_file_info *fi)
{
	struct file *file = file_of(fi);
	int err = 0;

	/* A network filesystem sends its data, and reports errors, when a descriptor is closed. */
	if (file->node->remote) {
		int copy = fcntl(file->fd, F_DUPFD_CLOEXEC, 0);

		err = checked(copy < 0 ? copy : close(copy));
	}
	lock_flush(file, fi->lock_owner);
	reply_result(req, err);
}

void fs_release(fuse_req_t req, fuse_ino_t ino UNUSED, struct fuse_file_info *fi)
{
	file_close(file_of(fi));
	fuse_reply_err(req, 0);
}
