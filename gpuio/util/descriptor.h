/* Helpers to keep, open and name file descriptors. */
#ifndef GPUIO_UTIL_DESCRIPTOR_H
#define GPUIO_UTIL_DESCRIPTOR_H

#include <stdio.h>

/*
 * For descriptors that a cache keeps, which must not crowd out those that requests need. Returns a
 * duplicate of @fd, or -EMFILE if it would lie in the last eighth of RLIMIT_NOFILE.
 */
int descriptor_keep(int fd);

/* Opens a directory for reading, or with O_PATH if it may only be written. Returns as openat(). */
int descriptor_open_directory(int dirfd, const char *path);

/*
 * A path for calls that take no O_PATH descriptor. It leads to the open file itself, even if that
 * is a symbolic link.
 */
struct fd_path {
	char text[32];
};

static inline const char *fd_path(int fd, struct fd_path *path)
{
	snprintf(path->text, sizeof(path->text), "/proc/self/fd/%d", fd);
	return path->text;
}

#define FD_PATH(fd) fd_path(fd, &(struct fd_path){ "" })

/* What /proc appends to the path of a file that no longer has that name. */
#define PROC_DELETED " (deleted)"

#endif
