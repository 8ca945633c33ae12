/* A set of address ranges that do not overlap. The caller does the locking. */
#ifndef GPUIO_CLIENT_INTERVALS_H
#define GPUIO_CLIENT_INTERVALS_H

#include "gpuio/util/base.h"

struct interval {
	const char *base;
	size_t size; /* not 0 in a set */
};

static inline bool interval_contains(const struct interval *interval, const void *ptr, size_t size)
{
	return range_fits((uintptr_t)ptr - (uintptr_t)interval->base, size, interval->size);
}

/* Zero it. */
struct intervals {
	void *root;
};

/* Returns @interval, or one that it overlaps and so was not added, or NULL if memory runs out. */
struct interval *intervals_add(struct intervals *set, struct interval *interval);
void intervals_remove(struct intervals *set, const struct interval *interval);

/* Any one that overlaps the range, or NULL. */
struct interval *intervals_find(const struct intervals *set, const void *base, size_t size);

#endif
