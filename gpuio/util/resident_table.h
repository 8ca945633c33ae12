/*
 * What the daemon, the engine and the library agree on about struct gpuiofs_resident_table.
 *
 * Who holds what is recorded in read locks on the table's memfd, far past its end. Such a lock
 * lasts as long as its open file, so it needs no message and ends with a process that dies.
 *
 *   byte 0                          everyone who has the table
 *   span bytes at copy_id           each view of that copy
 *   the same, KEPT_DISTANCE lower   the engine, while it keeps the copy
 */
#ifndef GPUIO_UTIL_RESIDENT_TABLE_H
#define GPUIO_UTIL_RESIDENT_TABLE_H

#include <stdbool.h>
#include <stdint.h>

#include "gpuiofs_ioctl.h"

#define KEPT_DISTANCE (UINT64_C(1) << 61)
#define FIRST_COPY_ID (2 * KEPT_DISTANCE)
#define COPY_ID_LIMIT (3 * KEPT_DISTANCE)

struct lock_range {
	uint64_t start, end;
};

unsigned resident_slot(uint64_t ino, const char *pci);

/* @type is F_RDLCK or F_UNLCK. Returns 0 or -errno. */
int lock_range_set(int fd, short type, uint64_t start, uint64_t size);

/* Whether another open file locks any of @range. If so, narrows it to one such lock. */
bool lock_range_find(int fd, struct lock_range *range);

#endif
