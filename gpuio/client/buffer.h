/* Where an address leads: into a registered buffer, the library's host memory, or neither. */
#ifndef GPUIO_CLIENT_BUFFER_H
#define GPUIO_CLIENT_BUFFER_H

#include "gpuio/client/export.h"

struct buffer_ref {
	struct memory memory;
	struct exported_buffer *exported;  /* NULL if no daemon can be given it for keeps */
	struct registration *registration; /* or NULL */
};

/* Checks the range, and keeps its buffer from being unregistered or freed until buffer_put(). */
int buffer_get(const void *ptr, size_t size, struct buffer_ref *out);
void buffer_put(struct buffer_ref *buffer);

/* Only keeps the registered buffer at @ptr, if there is one. It checks nothing. */
void buffer_hold(const void *ptr, struct buffer_ref *out);

/* Whether another range lies in the same buffer, and would pass the same checks. */
bool buffer_covers(const struct buffer_ref *buffer, const void *ptr, size_t size);

static inline bool buffer_on_host(const struct buffer_ref *buffer)
{
	return buffer->memory.device->ops->kind == DEVICE_HOST;
}

/* With the library's lock held, which it may release for a while. */
void buffer_unregister_within(const void *base, size_t size);

/* For the child of a fork(). */
void buffer_after_fork(void);

#endif
