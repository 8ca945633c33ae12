/* Makes files warm, in host memory or on GPUs, and lists them. */
#ifndef GPUIO_ENGINE_WARM_H
#define GPUIO_ENGINE_WARM_H

#include "gpuio/engine/job.h"

/* These carry out a REQUEST_WARM and a REQUEST_HELD. */
int warm_run(struct job *job);
int warm_describe(struct job *job);

#endif
