/* Makes engines let go of a file: for the ioctl, and in gpu_evict_deleted(). */
#ifndef FS_GPU_EVICT_H
#define FS_GPU_EVICT_H

#include "fs/gpu/call.h"

/* Takes a decoded call, and sees it to its reply. */
void evict_start(struct call *call);

#endif
