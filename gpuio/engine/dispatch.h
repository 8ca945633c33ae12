/* Carries out the daemon's requests. */
#ifndef GPUIO_ENGINE_DISPATCH_H
#define GPUIO_ENGINE_DISPATCH_H

#include "gpuio/engine/job.h"

/* Returns 0 or -errno, and fills in the rest of job->result. */
int dispatch(struct job *job);

/* How long the daemon lets a request make no progress. */
uint64_t dispatch_deadline_ms(void);

#endif
