/* Carries out the daemon's requests. */
#ifndef GPUIO_ENGINE_WORK_H
#define GPUIO_ENGINE_WORK_H

#include "gpuio/engine/job.h"

/* Returns 0 or -errno, and fills in the rest of job->result. */
int work_run(struct job *job);

/* Moves ranges of the job's file, with these further TRANSFER_* @flags, and adds to its result. */
int work_move(struct job *job, struct route_memory *memory, struct range *ranges, size_t count,
	      unsigned flags);

/* How long the daemon lets a request make no progress. */
uint64_t work_deadline_ms(void);

#endif
