/* The route of files read by name: a segment's fill opens its file, bounces it and closes it. */
#ifndef GPUIO_ROUTE_NAMED_H
#define GPUIO_ROUTE_NAMED_H

#include "gpuio/route/chunk.h"

/* Whether the route, having finished, has left @range alone as too long for one chunk. */
static inline bool named_is_large(const struct range *range)
{
	return range->done > MAX_NAMED_SIZE;
}

/* Opens the file of such a range as a source of its own. NULL if that fails, and so the range. */
struct source *named_open(struct source *directory, struct range *range, struct stat *st);

#endif
