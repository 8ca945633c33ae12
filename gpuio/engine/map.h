/* Hands resident files out. */
#ifndef GPUIO_ENGINE_MAP_H
#define GPUIO_ENGINE_MAP_H

#include "gpuio/engine/job.h"

/* Carries out a REQUEST_MAP. */
int map_run(struct job *job);

#endif
