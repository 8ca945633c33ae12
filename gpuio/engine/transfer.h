/* Hands a job's reads and writes to the routes. */
#ifndef GPUIO_ENGINE_TRANSFER_H
#define GPUIO_ENGINE_TRANSFER_H

#include "gpuio/engine/job.h"

/* Carries out a REQUEST_TRANSFER. */
int transfer_run(struct job *job);

/*
 * Moves ranges of the job's file, and adds to its result. @flags are TRANSFER_*, beyond those that
 * the request implies, and @cache may be NULL.
 */
int transfer_move(struct job *job, struct route_memory *memory, struct range *ranges, size_t count,
		  unsigned flags, const struct route_cache *cache);

#endif
