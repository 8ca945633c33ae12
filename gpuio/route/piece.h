/* Spans that pass through pinned memory, and the copies that take them there or back. */
#ifndef GPUIO_ROUTE_PIECE_H
#define GPUIO_ROUTE_PIECE_H

#include "gpuio/route/transfer.h"

struct piece {
	struct span span;
	char *staged; /* its place in a stage; NULL if it needs no copy */
};

/*
 * Queues the pieces' copies in the direction of @transfer, with its device entered. Neighbours, and
 * pieces at even steps, become one copy. Returns how many copies there were, or -errno.
 */
int pieces_copy(const struct transfer *transfer, struct device_stream *stream,
		const struct piece *pieces, size_t count);

#endif
