/* The allocator behind gpuiofs_host_alloc(). */
#ifndef GPUIO_CLIENT_HOST_MEMORY_H
#define GPUIO_CLIENT_HOST_MEMORY_H

#include "gpuio/client/export.h"

/*
 * With the context's lock held. If @ptr lies in the allocator's memory, sets *@out to its arena's
 * exported buffer and fills in @allocation. Otherwise it sets *@out to NULL. -EFAULT if the range
 * is not within one live allocation.
 */
int host_find(const void *ptr, size_t size, struct exported_buffer **out,
	      struct interval *allocation);

/* Frees a live allocation. With the context's lock held, which it may release for a while. */
void host_release(void *ptr);

#endif
