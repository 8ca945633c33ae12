/* A progress bar on standard error, if that is a terminal. */
#ifndef MOUNT_HELPERS_COMMON_PROGRESS_H
#define MOUNT_HELPERS_COMMON_PROGRESS_H

#include <stdint.h>

/* Cheap enough to call after every transfer. */
void progress_show(uint64_t done, uint64_t total, uint64_t elapsed_ns);

/* Clears the bar's line, so that something else can be printed. */
void progress_hide(void);

#endif
