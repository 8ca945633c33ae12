/*
 * A file server's mount over a directory, which can be slow, hang, and lack what an object store
 * lacks. tests/harness/store.py runs it.
 *
 * Usage: mock-store DIRECTORY CONTROL LIMITS MOUNTPOINT [FUSE-OPTION...]
 *
 * CONTROL is a file that holds a struct control. LIMITS has any of these words:
 *
 *   one-writer   a file admits one open for writing at a time
 *   in-order     a write must start at the end of the file
 *   drops-pages  each open empties the file's page cache
 *   hides-open   a file that is deleted while open keeps a hidden name, as on NFS
 *   whole-times  times have no fraction of a second
 *   no-pages     reads bypass the page cache
 *   glusterfs    the mount has the type of a GlusterFS client's
 *   no-rename, no-chmod, no-dirsync
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gpuio/util/base.h"

#define HANG_POLL_US 50000
#define NEAR	     (4 * MIB)

enum operation {
	GETATTR,
	OPEN,
	READ,
	FLUSH,
	LOCK,
	WRITE,
	OPERATIONS
};

/* The test sets the first group while the store runs, and reads the second. */
struct control {
	_Atomic int64_t delay_us[OPERATIONS];
	_Atomic int64_t hangs[OPERATIONS]; /* on paths that contain "slow", as long as it is set */
	_Atomic int64_t error[OPERATIONS]; /* an errno */
	int64_t capacity; /* read at the start: the requests that are served at once; 0: all */

	_Atomic int64_t requests[OPERATIONS];
	_Atomic int64_t hanging, bytes_read;
	_Atomic int64_t seeks; /* reads that are far from their descriptor's last */
	_Atomic int64_t reads_in_flight, most_reads_in_flight;
};

static int root;
static const char *limits;
static struct control *control;
static sem_t servers;

static bool has(const char *limit)
{
	return strstr(limits, limit);
}

static const char *name_of(const char *path)
{
	return path[1] ? path + 1 : ".";
}

static int checked(ssize_t result)
{
	return result < 0 ? -errno : (int)result;
}

/* Holds a request up as the control says, and returns its error or 0. */
static int admit(enum operation operation, const char *path)
{
	control->requests[operation]++;
	if (control->hangs[operation] && path && strstr(path, "slow")) {
		control->hanging++;
		while (control->hangs[operation])
			usleep(HANG_POLL_US);
		control->hanging--;
	}
	if (control->delay_us[operation]) {
		sem_wait(&servers);
		usleep(control->delay_us[operation]);
		sem_post(&servers);
	}
	return (int)-control->error[operation];
}

static void *store_init(struct fuse_conn_info *connection, struct fuse_config *config)
{
	connection->max_background = connection->congestion_threshold = 4096;
	config->use_ino = 1;
	config->hard_remove = !has("hides-open");
	config->kernel_cache = !has("drops-pages");
	config->direct_io = has("no-pages");
	config->attr_timeout = 3600;
	return NULL;
}

static int store_getattr(const char *path, struct stat *st, struct fuse_file_info *fi)
{
	int err = admit(GETATTR, path)
			  ?: checked(fi ? fstat((int)fi->fh, st)
					: fstatat(root, name_of(path), st, 0));

	if (has("whole-times"))
		st->st_mtim.tv_nsec = st->st_ctim.tv_nsec = 0;
	return err;
}

static int store_readdir(const char *path, void *listing, fuse_fill_dir_t fill, UNUSED off_t offset,
			 UNUSED struct fuse_file_info *fi, UNUSED enum fuse_readdir_flags flags)
{
	DIR *directory = fdopendir(openat(root, name_of(path), O_RDONLY));
	const struct dirent *found;

	if (!directory)
		return -errno;
	while ((found = readdir(directory))) {
		struct stat st = { .st_ino = found->d_ino, .st_mode = DTTOIF(found->d_type) };

		fill(listing, found->d_name, &st, 0, 0);
	}
	return checked(closedir(directory));
}

static int store_create(const char *path, UNUSED mode_t mode, struct fuse_file_info *fi)
{
	int flags = fi->flags & (O_ACCMODE | O_CREAT | O_EXCL);
	int fd = admit(OPEN, path) ?: checked(openat(root, name_of(path), flags, 0644));
	bool writes = (fi->flags & O_ACCMODE) != O_RDONLY;
	int err = 0;

	if (fd < 0)
		return fd;
	if (writes && has("one-writer") && flock(fd, LOCK_EX | LOCK_NB))
		err = -EPERM;
	else if (fi->flags & O_TRUNC)
		err = checked(ftruncate(fd, 0));
	if (err)
		close(fd);
	fi->fh = fd;
	return err;
}

static int store_open(const char *path, struct fuse_file_info *fi)
{
	return store_create(path, 0, fi);
}

static int store_read(const char *path, char *buffer, size_t size, off_t offset,
		      struct fuse_file_info *fi)
{
	int64_t in_flight = ++control->reads_in_flight, most = control->most_reads_in_flight;
	static _Atomic off_t positions[4096];
	off_t last = atomic_exchange(&positions[fi->fh % ARRAY_SIZE(positions)], offset);
	int result;

	control->seeks += labs(offset - last) > (long)NEAR;
	while (in_flight > most &&
	       !atomic_compare_exchange_weak(&control->most_reads_in_flight, &most, in_flight))
		;
	result = admit(READ, path) ?: checked(pread((int)fi->fh, buffer, size, offset));
	control->bytes_read += MAX(result, 0);
	control->reads_in_flight--;
	return result;
}

static int store_write(const char *path, const char *data, size_t size, off_t offset,
		       struct fuse_file_info *fi)
{
	if (has("in-order") && offset != lseek((int)fi->fh, 0, SEEK_END))
		return -EINVAL;
	/* A save begins with a file of one byte, to learn whether the store can rename. */
	return admit(WRITE, size > 1 ? path : NULL)
		       ?: checked(pwrite((int)fi->fh, data, size, offset));
}

static int store_truncate(const char *path, off_t size, struct fuse_file_info *fi)
{
	int fd = checked(fi ? dup((int)fi->fh) : openat(root, name_of(path), O_WRONLY)), err;

	if (fd < 0)
		return fd;
	err = checked(ftruncate(fd, size));
	close(fd);
	return err;
}

static int store_flock(const char *path, struct fuse_file_info *fi, int operation)
{
	return admit(LOCK, path) ?: checked(flock((int)fi->fh, operation));
}

static int store_flush(const char *path, UNUSED struct fuse_file_info *fi)
{
	return admit(FLUSH, path);
}

static int store_release(UNUSED const char *path, struct fuse_file_info *fi)
{
	return checked(close((int)fi->fh));
}

static int store_unlink(const char *path)
{
	return checked(unlinkat(root, name_of(path), 0));
}

static int store_rename(const char *from, const char *to, unsigned flags)
{
	if (has("no-rename"))
		return -ENOSYS;
	return checked(renameat2(root, name_of(from), root, name_of(to), flags));
}

static int store_chmod(const char *path, mode_t mode, UNUSED struct fuse_file_info *fi)
{
	return has("no-chmod") ? -EPERM : checked(fchmodat(root, name_of(path), mode, 0));
}

static int store_utimens(const char *path, const struct timespec times[2],
			 UNUSED struct fuse_file_info *fi)
{
	return checked(utimensat(root, name_of(path), times, 0));
}

static int store_fsyncdir(UNUSED const char *path, UNUSED int data_only,
			  UNUSED struct fuse_file_info *fi)
{
	return has("no-dirsync") ? -EINVAL : 0;
}

static struct control *map_control(const char *path)
{
	int fd = open(path, O_RDWR);
	void *map = mmap(NULL, sizeof(struct control), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	close(fd);
	return map == MAP_FAILED ? NULL : map;
}

int main(int argc, char **argv)
{
	static const struct fuse_operations operations = {
		.init = store_init,
		.getattr = store_getattr,
		.readdir = store_readdir,
		.create = store_create,
		.open = store_open,
		.read = store_read,
		.write = store_write,
		.truncate = store_truncate,
		.flock = store_flock,
		.flush = store_flush,
		.release = store_release,
		.unlink = store_unlink,
		.rename = store_rename,
		.chmod = store_chmod,
		.utimens = store_utimens,
		.fsyncdir = store_fsyncdir,
	};

	if (argc < 5 || (root = open(argv[1], O_PATH | O_DIRECTORY)) < 0 ||
	    !(control = map_control(argv[2]))) {
		fputs("usage: mock-store DIRECTORY CONTROL LIMITS MOUNTPOINT [FUSE-OPTION...]\n",
		      stderr);
		return 2;
	}
	sem_init(&servers, 0, control->capacity ?: INT_MAX);
	limits = argv[3];
	argv[2] = argv[0];
	argv[3] = has("glusterfs") ? "-osubtype=glusterfs" : "-osubtype=mock-store";
	return fuse_main(argc - 2, argv + 2, &operations, NULL);
}
