/*
 * The resident route: copies within the GPU, out of a whole copy of the file. The library runs it
 * on its import of that copy, and the engine on the copy itself. Ranges that have failed are
 * skipped.
 */
#ifndef GPUIO_ROUTE_RESIDENT_H
#define GPUIO_ROUTE_RESIDENT_H

#include "gpuio/route/route.h"

/* A file's bytes in GPU memory. */
struct resident_bytes {
	struct device *device;
	const char *start;
	uint64_t size;
};

/* Whether these ranges are served sooner this way than from the page cache. */
bool resident_pays(const struct range *ranges, size_t count);

/* How many bytes the file has for the ranges. */
uint64_t resident_measure(const struct resident_bytes *file, const struct range *ranges,
			  size_t count);

/* Sets each range's done, but only on success. On return nothing touches the memory any more. */
int resident_copy(const struct resident_bytes *file, struct range *ranges, size_t count);

#endif
