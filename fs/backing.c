#include "fs/backing.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "gpuio/util/base.h"
#include "gpuio/util/descriptor.h"
#include "gpuio/util/error.h"

#define ZFS_SUPER_MAGIC 0x2fc12fc1

#define GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)

/* What is known of one filesystem under the backing directory. */
struct volume {
	uint64_t device;
	uint32_t mount;
	bool remote;
	bool lasting_birth;
};

static struct volume root;
static struct volume nested[64]; /* a cache, indexed by device */
static pthread_mutex_t nested_lock = PTHREAD_MUTEX_INITIALIZER;

static int own_descriptors; /* /proc/self/fd */
static dev_t own_device;
static int covered; /* the directory that the mount hides */
static struct statx above_covered;

static int query(int fd, const char *name, int sync, struct statx *out)
{
	int flags = AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | sync;

	if (statx(fd, name, flags, STATX_BASIC_STATS | STATX_BTIME | STATX_MNT_ID, out))
		return negative_errno();
	return 0;
}

static dev_t device_of(const struct statx *sx)
{
	return makedev(sx->stx_dev_major, sx->stx_dev_minor);
}

static uint64_t nanoseconds(struct statx_timestamp time)
{
	return (uint64_t)time.tv_sec * NS_PER_S + time.tv_nsec;
}

static struct timespec timespec_from(struct statx_timestamp time)
{
	return (struct timespec){ .tv_sec = time.tv_sec, .tv_nsec = time.tv_nsec };
}

mode_t backing_creation_mode(int directory, mode_t mode, mode_t umask)
{
	if (mode & umask && getxattr(FD_PATH(directory), DEFAULT_ACL, NULL, 0) > 0)
		return mode;
	return mode & ~umask;
}

unsigned long backing_type(int fd)
{
	struct statfs fs;

	return fstatfs(fd, &fs) ? 0 : (unsigned)fs.f_type;
}

static struct volume probe_volume(int fd, const struct statx *sx)
{
	struct volume volume = { .device = device_of(sx), .mount = sx->stx_mnt_id };

	switch (backing_type(fd)) {
	case EXT4_SUPER_MAGIC:
	case XFS_SUPER_MAGIC:
	case BTRFS_SUPER_MAGIC:
	case F2FS_SUPER_MAGIC:
	case ZFS_SUPER_MAGIC:
	case TMPFS_MAGIC:
		volume.lasting_birth = true;
		break;
	case OVERLAYFS_SUPER_MAGIC: /* a copy-up changes a file's birth time */
		break;
	default:
		volume.remote = true;
	}
	return volume;
}

static bool lies_on(const struct volume *volume, const struct statx *sx)
{
	return volume->device == device_of(sx) && volume->mount == (uint32_t)sx->stx_mnt_id;
}

/* The volume of @name in @fd, which @sx describes. */
static int find_volume(int fd, const char *name, const struct statx *sx, struct volume *out)
{
	struct volume *slot = &nested[(sx->stx_dev_minor + sx->stx_mnt_id) % ARRAY_SIZE(nested)];
	int file;

	*out = root;
	if (lies_on(out, sx))
		return 0;
	pthread_mutex_lock(&nested_lock);
	*out = *slot;
	pthread_mutex_unlock(&nested_lock);
	if (lies_on(out, sx))
		return 0;

	file = *name ? openat(fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC) : fd;
	if (file < 0)
		return negative_errno();
	*out = probe_volume(file, sx);
	if (*name)
		close(file);
	pthread_mutex_lock(&nested_lock);
	*slot = *out;
	pthread_mutex_unlock(&nested_lock);
	return 0;
}

static struct file_id identify(const struct statx *sx, const struct volume *volume)
{
	bool born = volume->lasting_birth && (sx->stx_mask & STATX_BTIME);

	return (struct file_id){
		.ino = sx->stx_ino,
		.birth_ns = born ? nanoseconds(sx->stx_btime) : 0,
		.device = device_of(sx),
		.mount = sx->stx_mnt_id,
		.type = sx->stx_mode & S_IFMT,
	};
}

uint64_t backing_ino(uint64_t device, uint64_t ino)
{
	return device == root.device ? ino : ino ^ (device * GOLDEN_RATIO & ~(uint64_t)UINT32_MAX);
}

static void describe(const struct statx *sx, const struct volume *volume, struct backing_stat *out)
{
	out->id = identify(sx, volume);
	out->remote = volume->remote;
	out->nested = volume->mount != root.mount;
	out->stamp = (nanoseconds(sx->stx_ctime) * GOLDEN_RATIO + nanoseconds(sx->stx_mtime)) *
			     GOLDEN_RATIO +
		     sx->stx_size;
	out->st = (struct stat){
		.st_ino = backing_ino(device_of(sx), sx->stx_ino),
		.st_mode = sx->stx_mode,
		.st_nlink = sx->stx_nlink,
		.st_uid = sx->stx_uid,
		.st_gid = sx->stx_gid,
		.st_rdev = makedev(sx->stx_rdev_major, sx->stx_rdev_minor),
		.st_size = sx->stx_size,
		.st_blksize = sx->stx_blksize,
		.st_blocks = sx->stx_blocks,
		.st_atim = timespec_from(sx->stx_atime),
		.st_mtim = timespec_from(sx->stx_mtime),
		.st_ctim = timespec_from(sx->stx_ctime),
	};
}

/*
 * Returns the descriptor to use for a name in @directory that leads into our own mount. The
 * mountpoint shows the directory that it covers, as under a bind mount. A copy of the mount
 * anywhere else gives -ELOOP.
 */
static int find_covered(int directory)
{
	struct statx sx;

	if (!query(directory, "", AT_STATX_DONT_SYNC, &sx) && sx.stx_ino == above_covered.stx_ino &&
	    device_of(&sx) == device_of(&above_covered))
		return covered;
	return -ELOOP;
}

static int examine(int fd, const char *name, int sync, struct backing_stat *out)
{
	struct volume volume;
	struct statx sx;
	int err;

	/* A name may lead into our own mount, so the first look must send no request. */
	err = query(fd, name, *name ? AT_STATX_DONT_SYNC : sync, &sx);
	if (!err && device_of(&sx) == own_device) {
		fd = find_covered(fd);
		name = "";
		err = fd < 0 ? fd : query(fd, name, 0, &sx);
	}
	if (!err)
		err = find_volume(fd, name, &sx, &volume);
	if (!err && volume.remote && *name)
		err = query(fd, name, 0, &sx);
	if (!err)
		describe(&sx, &volume, out);
	return err;
}

int backing_stat(int fd, const char *name, struct backing_stat *out)
{
	return examine(fd, name, AT_STATX_SYNC_AS_STAT, out);
}

int backing_stat_fresh(int fd, struct backing_stat *out)
{
	return examine(fd, "", AT_STATX_FORCE_SYNC, out);
}

/* The kernel looks a path up again whenever the server answers a call on that path with ESTALE. */
bool backing_refresh_name(int directory, const char *name)
{
	struct statx sx;
	int fd;

	if (query(directory, name, AT_STATX_DONT_SYNC, &sx) || device_of(&sx) == own_device ||
	    query(directory, name, AT_STATX_FORCE_SYNC, &sx))
		return false;
	/* A server still describes a deleted file that is open. Only another open gets ESTALE. */
	if (!sx.stx_nlink && S_ISREG(sx.stx_mode) &&
	    (fd = openat(directory, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)) >= 0)
		close(fd);
	return S_ISDIR(sx.stx_mode) || S_ISLNK(sx.stx_mode);
}

int backing_find(int directory, const char *name, struct file_id *id)
{
	int fd = openat(directory, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	struct volume volume;
	struct statx sx;
	int err;

	if (fd < 0)
		return negative_errno();
	err = query(fd, "", AT_STATX_DONT_SYNC, &sx);
	if (!err && device_of(&sx) == own_device) {
		close(fd);
		fd = find_covered(directory);
		if (fd >= 0)
			fd = backing_reopen(fd, O_PATH);
		if (fd < 0)
			return fd;
		err = query(fd, "", AT_STATX_DONT_SYNC, &sx);
	}
	if (!err)
		err = find_volume(fd, "", &sx, &volume);
	if (err) {
		close(fd);
		return err;
	}
	*id = identify(&sx, &volume);
	return fd;
}

int backing_reopen(int fd, int flags)
{
	char name[16];

	snprintf(name, sizeof(name), "%d", fd);
	fd = openat(own_descriptors, name, flags | O_CLOEXEC);
	return fd < 0 ? negative_errno() : fd;
}

static int read_path(int fd, char path[PATH_MAX], bool *detached)
{
	char name[16];
	ssize_t length, suffix = strlen(PROC_DELETED);

	snprintf(name, sizeof(name), "%d", fd);
	length = readlinkat(own_descriptors, name, path, PATH_MAX - 1);
	if (length < 0)
		return negative_errno();
	*detached = length > suffix && !memcmp(path + length - suffix, PROC_DELETED, suffix);
	path[*detached ? length - suffix : length] = '\0';
	return *path == '/' ? 0 : -ENOENT;
}

int backing_path(int fd, char path[PATH_MAX])
{
	bool detached;

	return read_path(fd, path, &detached);
}

bool backing_is_detached(int fd)
{
	char path[PATH_MAX];
	bool detached = false;

	return !read_path(fd, path, &detached) && detached;
}

dev_t backing_own_device(void)
{
	return own_device;
}

dev_t backing_device_at(const char *path)
{
	struct statx sx;

	return query(AT_FDCWD, path, AT_STATX_DONT_SYNC, &sx) ? 0 : device_of(&sx);
}

void backing_avoid(dev_t device)
{
	own_device = device;
}

static int open_directory(const char *role, const char *path)
{
	int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (fd >= 0)
		return fd;
	if (errno == ENOENT)
		return fail(-ENOENT, "the %s %s does not exist; create it or correct the path",
			    role, path);
	if (errno == ENOTDIR)
		return fail(-ENOTDIR, "the %s %s is not a directory; name a directory", role, path);
	return fail_errno("cannot open the %s %s", role, path);
}

int backing_start(const char *backing, const char *mountpoint)
{
	struct statx sx;
	int fd, err;

	own_descriptors = open("/proc/self/fd", O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (own_descriptors < 0)
		return fail_errno("/proc must be mounted: cannot open /proc/self/fd");
	fd = open_directory("backing directory", backing);
	if (fd < 0)
		return fd;
	/* Looking up "." tests the permission to search. */
	err = query(fd, ".", 0, &sx);
	if (err) {
		close(fd);
		return fail_because(err, "cannot enter the backing directory %s", backing);
	}
	root = probe_volume(fd, &sx);

	covered = open_directory("mountpoint", mountpoint);
	if (covered < 0) {
		close(fd);
		return covered;
	}
	query(covered, "..", AT_STATX_DONT_SYNC, &above_covered);
	return fd;
}
