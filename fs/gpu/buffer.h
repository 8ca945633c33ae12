/* The ioctls that register and unregister a buffer. */
#ifndef FS_GPU_BUFFER_H
#define FS_GPU_BUFFER_H

#include "fs/gpu/call.h"

/* These take a decoded call, without the lock, and see it to its reply. */
void buffer_register(struct call *call);
void buffer_unregister(struct call *call);

#endif
