#include "mount-helpers/common/daemon.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "gpuio/util/error.h"

static int not_a_mount(const char *path)
{
	return fail(
		-ENOTTY,
		"%s is not on a gpuiofs mount; make one with `gpuiofs mount BACKING MOUNTPOINT`",
		path);
}

static bool means_death(int err)
{
	return err == -ENOTCONN || err == -ECONNABORTED;
}

int fail_path(int err, const char *action, const char *path)
{
	if (means_death(err))
		return fail(
			-ENOTCONN,
			"the daemon that served %s has died; run `gpuiofs mount` again to recover the mountpoint",
			path);
	return fail_because(err, "cannot %s %s", action, path);
}

int daemon_hello(int fd, const char *path, struct gpuiofs_ioc_hello *hello)
{
	struct statfs filesystem;
	struct stat status;

	/* To another filesystem, or to a device, our request's number could mean anything. */
	if (fstatfs(fd, &filesystem) || fstat(fd, &status))
		return fail_path(negative_errno(), "examine", path);
	if (filesystem.f_type != FUSE_SUPER_MAGIC)
		return not_a_mount(path);
	if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
		return fail(-EINVAL, "%s is neither a regular file nor a directory", path);
	*hello = (struct gpuiofs_ioc_hello){ .version = GPUIOFS_IOC_VERSION };
	if (ioctl(fd, GPUIOFS_IOC_HELLO, hello))
		return means_death(-errno) ? fail_path(negative_errno(), "reach", path)
					   : not_a_mount(path);
	return hello->magic == GPUIOFS_IOC_MAGIC ? 0 : not_a_mount(path);
}

int daemon_stats(int fd, const char *path, struct gpuiofs_ioc_stats *stats)
{
	return ioctl(fd, GPUIOFS_IOC_STATS, stats)
		       ? fail_path(negative_errno(), "get the statistics of", path)
		       : 0;
}

int daemon_evict(int fd, const char *path, unsigned flags)
{
	struct gpuiofs_ioc_evict evict = { .flags = flags };

	if (!ioctl(fd, GPUIOFS_IOC_EVICT, &evict))
		return 0;
	if (evict.status.message[0])
		return fail(negative_errno(), "cannot evict %s: %s", path, evict.status.message);
	return fail_path(negative_errno(), "evict", path);
}

int daemon_open(const char *path, struct gpuiofs_ioc_hello *hello)
{
	int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	int err;

	if (fd < 0)
		return fail_path(negative_errno(), "open", path);
	err = daemon_hello(fd, path, hello);
	if (!err)
		return fd;
	close(fd);
	return err;
}
