/*
 * This user's struct gpuiofs_resident_table on each mount. It is fetched once and stays mapped, so
 * a read learns that its file is not resident without asking the daemon.
 */
#ifndef GPUIO_CLIENT_RESIDENT_TABLE_H
#define GPUIO_CLIENT_RESIDENT_TABLE_H

#include "gpuio/client/file.h"

/* Whether the file may be resident on @device. Calls no GPU runtime. */
bool resident_table_lists(const struct file *file, const struct device *device);

/*
 * With the context's lock held. A number that differs once the engine may have let go of the
 * file's copy, and is 0 if the table does not list it.
 */
uint64_t resident_table_version(uint64_t mount_id, uint64_t ino, const struct device *device);

/* A new descriptor of the table, or -errno, as from a daemon that is too old to have one. */
int resident_table_fetch(const struct file *file, const struct device *device);

/*
 * Announces a view of a copy, through a descriptor from resident_table_fetch() that the caller may
 * then close. Returns a handle for resident_table_remove_view(); NULL if it failed.
 */
void *resident_table_add_view(int table, uint64_t copy_id, uint64_t span);
void resident_table_remove_view(void *handle);

#endif
