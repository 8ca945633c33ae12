/*
 * Takes chunks through their stages. A read is planned, filled, copied and completed; a write is
 * copied before it is filled. Chunks skip the stages that they do not need, and end in any order.
 *
 * One thread, the transfer's owner, calls all of this. It submits every copy and reaps every
 * event, and fills when it has nothing else to do, so a small transfer never leaves it.
 */
#ifndef GPUIO_ROUTE_PIPELINE_H
#define GPUIO_ROUTE_PIPELINE_H

#include "gpuio/route/chunk.h"

struct pipeline;

/* Enters the context's device until pipeline_put(). */
int pipeline_get(struct context *context, struct transfer *transfer, struct pipeline **out);

/* Call it once pipeline_drain() has returned. */
void pipeline_put(struct pipeline *pipeline);

/* Packs @span into chunks, and returns once there is room for more. A failure cuts the range. */
void pipeline_add(struct pipeline *pipeline, struct source *source, const struct decision *decision,
		  struct span span);

/*
 * For when there is nothing more to add: takes one step, or waits briefly. False once all chunks
 * are complete.
 */
bool pipeline_drain_step(struct pipeline *pipeline);

static inline void pipeline_drain(struct pipeline *pipeline)
{
	while (pipeline_drain_step(pipeline))
		;
}

/* The bytes of a read that are not yet on the link, or of a write that are not yet written. */
uint64_t pipeline_queued(const struct pipeline *pipeline);

#endif
