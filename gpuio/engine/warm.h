/* The requests that make files resident, and that hand them out. */
#ifndef GPUIO_ENGINE_WARM_H
#define GPUIO_ENGINE_WARM_H

#include "gpuio/engine/job.h"

int warm_run(struct job *job);
int map_run(struct job *job);

#endif
