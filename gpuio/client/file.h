/* Registered files. The application's handle is a number that is looked up, never an address. */
#ifndef GPUIO_CLIENT_FILE_H
#define GPUIO_CLIENT_FILE_H

#include <limits.h>
#include <uthash.h>

#include "gpuio/client/context.h"

struct file {
	int fd;
	int open_flags;
	unsigned flags;
	uint64_t mount_id; /* 0 outside a mount */
	dev_t dev;
	ino_t ino;
	struct direct_alignment align;

	uintptr_t handle;
	unsigned users;
	UT_hash_handle hh;
};

/* Fills in the first group, for a file or a directory. */
int file_describe(int fd, struct file *out, struct stat *st);

/* The file stays registered until file_put(). */
int file_get(const struct gpuiofs_file *handle, struct file **out);
void file_put(struct file *file);

/* As this process sees it. */
int file_path(const struct file *file, char path[PATH_MAX]);

/* Whether the descriptor's mode allows it. */
int file_check_access(const struct file *file, bool write);

/* Records the error message, and returns -ENOTCONN. */
int daemon_is_gone(void);

#endif
