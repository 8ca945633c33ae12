/* A temporary file of random bytes, for the commands that try transfers. One at a time. */
#ifndef MOUNT_HELPERS_COMMON_SCRATCH_H
#define MOUNT_HELPERS_COMMON_SCRATCH_H

#include <stddef.h>

/* @size is a multiple of 8. */
void fill_random(void *data, size_t size);

/*
 * Makes the file in @directory, with nothing left to write back, and gives its path. It lasts until
 * scratch_remove(), or until a signal ends the program. Returns 0, or -errno with an error message.
 */
int scratch_create(const char *directory, size_t size, const char **path);
void scratch_remove(void);

#endif
