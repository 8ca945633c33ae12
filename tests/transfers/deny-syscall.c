/* deny-syscall NAME COMMAND...: runs a command as a container does that forbids that call. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "gpuio/preload/procfs_abi.h"
#include "gpuio/util/base.h"

static const struct {
	const char *name;
	unsigned number;
} calls[] = {
	{ "io_uring_setup", SYS_io_uring_setup },
	{ "pidfd_getfd", SYS_pidfd_getfd },
	{ "openat2", SYS_openat2 },
};

static int install(struct sock_filter *steps, unsigned short count)
{
	return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ count, steps });
}

static int deny(unsigned number)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	return install(steps, ARRAY_SIZE(steps));
}

/* As a kernel from before 6.7 answers. */
static int deny_procfs_ioctls(void)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 4),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PAGEMAP_SCAN, 1, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PROCMAP_QUERY, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOTTY),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	return install(steps, ARRAY_SIZE(steps));
}

int main(int argc, char **argv)
{
	errno = EINVAL;
	if (argc > 2 && !strcmp(argv[1], "procfs-ioctls") && !deny_procfs_ioctls())
		execvp(argv[2], argv + 2);
	for (size_t i = 0; argc > 2 && i < ARRAY_SIZE(calls); i++)
		if (!strcmp(argv[1], calls[i].name) && !deny(calls[i].number))
			execvp(argv[2], argv + 2);
	perror("deny-syscall");
	return 1;
}
