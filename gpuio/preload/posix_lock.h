/*
 * Closing any descriptor of a file drops all of the process's POSIX locks on that file. So ours
 * stays open while the file is locked.
 */
#ifndef GPUIO_PRELOAD_POSIX_LOCK_H
#define GPUIO_PRELOAD_POSIX_LOCK_H

#include <stdbool.h>

/* Bracket a call of the program's that takes a lock. Call the second only if the first is true. */
bool posix_lock_begin(void);
void posix_lock_end(void);

/* Whether anyone has a record lock on the file. The kernel names only one, which may hide ours. */
bool posix_lock_exists(int fd);

/* Closes @fd unless that might drop a lock, and says whether it did. */
bool posix_lock_safe_close(int fd);

#endif
