/* The calls of libc by which the runtime finds and uses the driver. */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/emulator/emulator.h"

#define NEXT(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

const struct flavor flavor = { true, "GPUIOFS_EMULATOR", NULL };

/* The files that stand for /dev/kfd and the render nodes. */
static struct stat nodes[GPUS + 1];
static atomic_uint node_count;

/* double_reset() calls this. The emulator has no lasting errors to clear. */
void contexts_clear_errors(void);
void contexts_clear_errors(void)
{
}

static const char *after(const char *path, const char *prefix)
{
	return path && !strncmp(path, prefix, strlen(prefix)) ? path + strlen(prefix) : NULL;
}

/* The devices and their topology are files under the made-up root, with owners and modes. */
static const char *redirect(const char *path, char buffer[PATH_MAX])
{
	const char *in_class = after(path, "/sys/devices/virtual/kfd/"), *root;

	if (!in_class && !after(path, "/dev/kfd") && !after(path, "/dev/dri/renderD"))
		return path;
	root = getenv("GPUIOFS_TEST_SYSROOT");
	if (!root || !getenv(flavor.directory))
		return path;
	snprintf(buffer, PATH_MAX, "%s%s%s", root, in_class ? "/sys/class/kfd/" : "",
		 in_class ?: path);
	return buffer;
}

static bool is_node(int fd)
{
	struct stat st;

	if (!node_count || fd < 0 || fstat(fd, &st))
		return false;
	for (unsigned i = 0; i < node_count; i++)
		if (nodes[i].st_dev == st.st_dev && nodes[i].st_ino == st.st_ino)
			return true;
	return false;
}

/* The driver's state is not inherited, and the runtime is of no use in a child. */
static void forked(void)
{
	node_count = 0;
}

static void add_node(int fd)
{
	pthread_mutex_lock(&driver_lock);
	control_open();
	if (!node_count)
		pthread_atfork(NULL, NULL, forked);
	if (node_count < ARRAY_SIZE(nodes) && !is_node(fd) && !fstat(fd, &nodes[node_count]))
		node_count++;
	pthread_mutex_unlock(&driver_lock);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved */
int open(const char *path, int flags, ...)
{
	char buffer[PATH_MAX];
	const char *real = redirect(path, buffer);
	va_list rest;
	int fd;

	va_start(rest, flags);
	fd = openat(AT_FDCWD, real, flags, va_arg(rest, mode_t));
	va_end(rest);
	if (fd >= 0 && real != path && after(path, "/dev/"))
		add_node(fd);
	return fd;
}

FILE *fopen(const char *path, const char *mode)
{
	char buffer[PATH_MAX];

	return NEXT(fopen)(redirect(path, buffer), mode);
}

DIR *opendir(const char *path)
{
	char buffer[PATH_MAX];

	return NEXT(opendir)(redirect(path, buffer));
}

int ioctl(int fd, unsigned long request, ...)
{
	void *argument;
	va_list rest;
	int err;

	va_start(rest, request);
	argument = va_arg(rest, void *);
	va_end(rest);
	if (_IOC_TYPE(request) != KFD_IOCTL_TYPE || !is_node(fd))
		return syscall(SYS_ioctl, fd, request, argument);
	err = kfd_ioctl(_IOC_NR(request), argument);
	if (err)
		errno = -err;
	return err ? -1 : 0;
}

void *raw_mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
	return (void *)syscall(SYS_mmap, address, size, protection, flags, fd, offset);
}

int raw_munmap(void *address, size_t size)
{
	return syscall(SYS_munmap, address, size);
}

void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
	void *map;

	if (node_count && flags & MAP_FIXED)
		svm_unmapping(address, size);
	if (!is_node(fd))
		return raw_mmap(address, size, protection, flags, fd, offset);
	pthread_mutex_lock(&driver_lock);
	map = buffer_mmap(address, size, protection, flags, offset);
	pthread_mutex_unlock(&driver_lock);
	return map;
}

int munmap(void *address, size_t size)
{
	if (node_count)
		svm_unmapping(address, size);
	return raw_munmap(address, size);
}

int open64(const char *path, int flags, ...) __attribute__((alias("open")));
FILE *fopen64(const char *path, const char *mode) __attribute__((alias("fopen")));
void *mmap64(void *address, size_t size, int protection, int flags, int fd, off64_t offset)
	__attribute__((alias("mmap")));
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
