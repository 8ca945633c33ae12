/* Requests that read and change an inode's attributes. */
#include <fcntl.h>
#include <limits.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "fs/posix/caller.h"
#include "fs/posix/copy.h"
#include "fs/posix/file.h"
#include "fs/posix/operations.h"

#define SET_OWNER (FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID)
#define SET_TIMES (FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_MTIME)
#define SET_ANY	  (SET_OWNER | SET_TIMES | FUSE_SET_ATTR_MODE | FUSE_SET_ATTR_SIZE)

/* While open files read the disk cache's copy of an older version, the node keeps that size. */
static void keep_copy_size(const struct node *node, struct stat *st, double *seconds)
{
	off_t size = node->copy_size;

	if (size && size != st->st_size) {
		st->st_size = size;
		*seconds = 0;
	}
}

/* Replies with @err, or else with the attributes of the held @node, and drops @node. */
static void reply_attributes(fuse_req_t req, struct node *node, int err)
{
	struct backing_stat stat;
	double seconds = 0;

	if (!err)
		err = backing_stat(node->fd, "", &stat);
	if (!err) {
		node->attributes_stamp = stat.stamp;
		seconds = attribute_seconds(node, &stat.st);
		keep_copy_size(node, &stat.st, &seconds);
	}
	node_drop(node);
	if (err)
		reply_node_error(req, node, err);
	else
		fuse_reply_attr(req, &stat.st, seconds);
}

void fs_getattr(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *fi UNUSED)
{
	struct node *node = node_of(ino);
	int fd = node_hold(node);

	if (fd >= 0) {
		mapping_check(node);
		reply_attributes(req, node, 0);
	} else if (node->last_stat) {
		fuse_reply_attr(req, node->last_stat, cache_seconds());
	} else {
		if (fd == -ESTALE)
			retry_expect(req);
		reply_result(req, fd);
	}
}

static int set_owner(fuse_req_t req, int fd, uid_t uid, gid_t gid)
{
	int err;

	caller_become(req, true);
	err = checked(fchownat(fd, "", uid, gid, AT_EMPTY_PATH));
	caller_leave();
	return err;
}

/*
 * A request that sets nothing is the kernel's way to have set-id bits cleared, before a write or
 * for chown(-1, -1). It has checked no permission for that.
 */
static int clear_set_id(fuse_req_t req, struct node *node)
{
	uid_t caller = fuse_req_ctx(req)->uid;
	struct stat st;
	int err;

	if (fstat(node->fd, &st))
		return negative_errno();
	if (!caller || caller == st.st_uid || S_ISDIR(st.st_mode) ||
	    !(st.st_mode & (S_ISUID | S_ISGID)))
		return set_owner(req, node->fd, -1, -1);
	if (!node->writers)
		return -EPERM;
	caller_become_writer(req, node->remote);
	err = checked(fchownat(node->fd, "", -1, -1, AT_EMPTY_PATH));
	caller_leave();
	return err;
}

static int set_size(fuse_req_t req, struct node *node, off_t size, struct fuse_file_info *fi)
{
	int err = fi ? 0 : copy_prepare_write(node);

	if (err)
		return err;
	caller_become_writer(req, node->remote);
	err = checked(fi ? ftruncate(file_of(fi)->fd, size) : truncate(FD_PATH(node->fd), size));
	caller_leave();
	return err;
}

static struct timespec time_to_set(struct timespec time, bool set, bool now)
{
	if (now)
		return (struct timespec){ .tv_nsec = UTIME_NOW };
	return set ? time : (struct timespec){ .tv_nsec = UTIME_OMIT };
}

static int set_times(int fd, const struct stat *st, int fields)
{
	struct timespec times[] = {
		time_to_set(st->st_atim, fields & FUSE_SET_ATTR_ATIME,
			    fields & FUSE_SET_ATTR_ATIME_NOW),
		time_to_set(st->st_mtim, fields & FUSE_SET_ATTR_MTIME,
			    fields & FUSE_SET_ATTR_MTIME_NOW),
	};

	return checked(utimensat(AT_FDCWD, FD_PATH(fd), times, 0));
}

void fs_setattr(fuse_req_t req, fuse_ino_t ino, struct stat *st, int fields,
		struct fuse_file_info *fi)
{
	struct node *node = node_of(ino);
	int fd = node_hold(node), err = 0;

	if (fd < 0) {
		reply_result(req, fd);
		return;
	}
	if (!(fields & SET_ANY))
		err = clear_set_id(req, node);
	if (fields & SET_OWNER)
		err = set_owner(req, fd, fields & FUSE_SET_ATTR_UID ? st->st_uid : (uid_t)-1,
				fields & FUSE_SET_ATTR_GID ? st->st_gid : (gid_t)-1);
	if (!err && (fields & FUSE_SET_ATTR_MODE))
		err = checked(chmod(FD_PATH(fd), st->st_mode & ALLPERMS));
	if (!err && (fields & FUSE_SET_ATTR_SIZE))
		err = set_size(req, node, st->st_size, fi);
	if (!err && (fields & SET_TIMES))
		err = set_times(fd, st, fields);
	reply_attributes(req, node, err);
}

void fs_readlink(fuse_req_t req, fuse_ino_t ino)
{
	ssize_t result = node_hold(node_of(ino));
	char target[PATH_MAX];

	if (result >= 0) {
		result = checked(readlinkat(result, "", target, sizeof(target) - 1));
		node_drop(node_of(ino));
	}
	if (result < 0) {
		reply_result(req, result);
		return;
	}
	target[result] = '\0';
	fuse_reply_readlink(req, target);
}

void fs_statfs(fuse_req_t req, fuse_ino_t ino)
{
	int result = node_hold(node_of(ino));
	struct statvfs usage;

	if (result >= 0) {
		result = checked(fstatvfs(result, &usage));
		node_drop(node_of(ino));
	}
	if (result < 0)
		reply_result(req, result);
	else
		fuse_reply_statfs(req, &usage);
}
