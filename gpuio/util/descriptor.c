#include "gpuio/util/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

int descriptor_keep(int fd)
{
	int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	struct rlimit limit;

	if (copy < 0)
		return -errno;
	/* The kernel gives the lowest free number, so all below it are in use. */
	if (getrlimit(RLIMIT_NOFILE, &limit) || (rlim_t)copy < limit.rlim_cur - limit.rlim_cur / 8)
		return copy;
	close(copy);
	return -EMFILE;
}
