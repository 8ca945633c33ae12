/* The ioctls that move bytes: reads, writes and WARM. */
#ifndef FS_GPU_TRANSFER_H
#define FS_GPU_TRANSFER_H

#include "fs/gpu/call.h"

/* Takes a decoded call, and sees it to its reply. */
void transfer_start(struct call *call);

/* Whether the descriptor on which the ioctl came allows it. */
int transfer_check_access(const struct gpu_target *target, const struct request_transfer *request);

#endif
