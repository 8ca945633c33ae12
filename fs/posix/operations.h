/* The request handlers, by file, and what they share. fuse_lowlevel.h has their contracts. */
#ifndef FS_POSIX_OPERATIONS_H
#define FS_POSIX_OPERATIONS_H

#include <fuse_lowlevel.h>

#include "fs/posix/mapping.h"
#include "fs/posix/node.h"
#include "fs/posix/retry.h"
#include "fs/state.h"
#include "gpuio/util/base.h"
#include "gpuio/util/error.h"

extern const struct fuse_lowlevel_ops fs_operations;

static inline double cache_seconds(void)
{
	return (double)fs.options.cache_time_ms / 1000;
}

static inline double attribute_seconds(const struct node *node, const struct stat *st)
{
	return mapping_may_change(node, st) ? 0 : cache_seconds();
}

static inline struct fuse_entry_param entry_of(const struct node *node, const struct stat *st)
{
	return (struct fuse_entry_param){
		.ino = node_ino(node),
		.attr = *st,
		.attr_timeout = attribute_seconds(node, st),
		.entry_timeout = cache_seconds(),
	};
}

/* Replies with 0 or -errno to a request that a call on a path may have sent. */
static inline void reply_result(fuse_req_t req, int err)
{
	if (err == -ESTALE)
		retry_distrust_names(req);
	fuse_reply_err(req, -err);
}

/* For a request that may have split @node off. That ESTALE says nothing of the store's names. */
static inline void reply_node_error(fuse_req_t req, const struct node *node, int err)
{
	if (node_is_unlisted(node))
		fuse_reply_err(req, -err);
	else
		reply_result(req, err);
}

/* A system call's result as a count or -errno. */
static inline ssize_t checked(ssize_t result)
{
	return result < 0 ? negative_errno() : result;
}

/* entry.c */
void fs_lookup(fuse_req_t req, fuse_ino_t parent, const char *name);
void fs_forget(fuse_req_t req, fuse_ino_t ino, uint64_t lookups);
void fs_forget_multi(fuse_req_t req, size_t count, struct fuse_forget_data *forgets);
void fs_mknod(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode, dev_t device);
void fs_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode);
void fs_symlink(fuse_req_t req, const char *target, fuse_ino_t parent, const char *name);
void fs_link(fuse_req_t req, fuse_ino_t ino, fuse_ino_t parent, const char *name);
void fs_unlink(fuse_req_t req, fuse_ino_t parent, const char *name);
void fs_rmdir(fuse_req_t req, fuse_ino_t parent, const char *name);
void fs_rename(fuse_req_t req, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
	       const char *new_name, unsigned flags);

/* attribute.c */
void fs_getattr(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *fi);
void fs_setattr(fuse_req_t req, fuse_ino_t ino, struct stat *st, int fields,
		struct fuse_file_info *fi);
void fs_readlink(fuse_req_t req, fuse_ino_t ino);
void fs_statfs(fuse_req_t req, fuse_ino_t ino);

/* xattr.c */

void fs_getxattr(fuse_req_t req, fuse_ino_t ino, const char *name, size_t size);
void fs_listxattr(fuse_req_t req, fuse_ino_t ino, size_t size);
void fs_setxattr(fuse_req_t req, fuse_ino_t ino, const char *name, const char *value, size_t size,
		 int flags);
void fs_removexattr(fuse_req_t req, fuse_ino_t ino, const char *name);

/* file.c */
void fs_open(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *fi);
void fs_create(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
	       struct fuse_file_info *fi);
void fs_flush(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *fi);
void fs_release(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *fi);

/* data.c */
#define READ_MAXIMUM  (512 * KIB) /* with its header it fits an ordinary user's largest pipe */
#define WRITE_MAXIMUM MIB

void data_start(void);

void fs_read(fuse_req_t req, fuse_ino_t ino, size_t size, off_t offset, struct fuse_file_info *fi);
void fs_write(fuse_req_t req, fuse_ino_t ino, const char *data, size_t size, off_t offset,
	      struct fuse_file_info *fi);
void fs_fsync(fuse_req_t req, fuse_ino_t ino, int data_only, struct fuse_file_info *fi);
void fs_fallocate(fuse_req_t req, fuse_ino_t ino, int mode, off_t offset, off_t size,
		  struct fuse_file_info *fi);
void fs_copy_file_range(fuse_req_t req, fuse_ino_t from_ino, off_t from_offset,
			struct fuse_file_info *from, fuse_ino_t to_ino, off_t to_offset,
			struct fuse_file_info *to, size_t size, int flags);
void fs_lseek(fuse_req_t req, fuse_ino_t ino, off_t offset, int whence, struct fuse_file_info *fi);

/* lock.c */
void fs_getlk(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *fi, struct flock *lock);
void fs_setlk(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *fi, struct flock *lock,
	      int blocking);
void fs_flock(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *fi, int operation);

/* directory.c */
/* Call when @req has looked up a file other than a directory in @parent. */
void directory_note_lookup(fuse_req_t req, const struct node *parent);

void fs_opendir(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *fi);
void fs_readdir(fuse_req_t req, fuse_ino_t ino, size_t size, off_t offset,
		struct fuse_file_info *fi);
void fs_readdirplus(fuse_req_t req, fuse_ino_t ino, size_t size, off_t offset,
		    struct fuse_file_info *fi);

/* ioctl.c */
/*
 * Stops the GPU side, if it still runs, and fails its ioctls from then on. Other requests must go
 * on being served meanwhile: its last calls may wait for the kernel to read or write back pages.
 * Saves are finished first, with @patient as for gpu_finish_saves(). False if they do not finish,
 * or if other work still waits for the store after @grace_ns.
 */
bool ioctl_stop_gpu(bool patient, uint64_t grace_ns);

void fs_ioctl(fuse_req_t req, fuse_ino_t ino, unsigned command, void *argument,
	      struct fuse_file_info *fi, unsigned flags, const void *in, size_t in_size,
	      size_t out_size);

#endif
