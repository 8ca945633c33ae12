/* The allocator behind gpuiofs_host_alloc(). */
#ifndef GPUIO_CLIENT_HOST_MEMORY_H
#define GPUIO_CLIENT_HOST_MEMORY_H

#include "gpuio/client/export.h"

/*
 * With the library's lock held. If @ptr lies in the allocator's memory, sets *@out to the exported
 * buffer that holds it, and otherwise to NULL. -EFAULT if the range is not within one live
 * allocation.
 */
int host_find(const void *ptr, size_t size, struct exported_buffer **out);

/* For the child of a fork(). */
void host_after_fork(void);

#endif
