/*
 * Pinned host memory for the stream transfers that the daemon cannot do. The transfers that one
 * thread puts on one stream share a staging buffer, since they run one after the other. An idle
 * one serves the next stream. If there are many, it is freed after a second.
 */
#ifndef GPUIO_CLIENT_STREAM_STAGING_H
#define GPUIO_CLIENT_STREAM_STAGING_H

#include "gpuio/client/buffer.h"

#define STREAM_STAGING_MAX (64 * MIB)

struct stream_staging {
	char *memory;
	size_t size;
	struct buffer_ref buffer;

	/* The stream and thread that own it, while it has users. */
	void *stream;
	pthread_t thread;
	unsigned users;

	uint64_t used_at;
	struct stream_staging *next;
};

/* At least @size bytes, up to STREAM_STAGING_MAX. Call it with @device entered. */
int stream_staging_get(struct device *device, void *stream, size_t size,
		       struct stream_staging **out);

/* Calls no GPU runtime. */
void stream_staging_put(struct stream_staging *staging);

#endif
