/* Ranges in one buffer. They go to the daemon, or through the routes in this process. */
#ifndef GPUIO_CLIENT_GROUP_H
#define GPUIO_CLIENT_GROUP_H

#include "gpuio/client/batch.h"
#include "gpuio/client/buffer.h"

struct group {
	struct batch *batch;
	struct buffer_ref buffer;
	struct range *ranges; /* in order of address */
	size_t count;
};

/* Gives each range its outcome. With host memory, it calls no GPU runtime. */
void group_run(const struct group *group);

/* 0 if the daemon would be asked. Otherwise the reasons, with an error message. */
uint64_t group_why_local(const struct group *group);

#endif
