/* REFRESH: keeps the kernel's own pages of a file from outliving the backing file's bytes. */
#ifndef FS_GPU_REFRESH_H
#define FS_GPU_REFRESH_H

#include "fs/gpu/gpu.h"

/* Replies to @req, perhaps later and from another thread. */
void refresh_start(fuse_req_t req, const struct gpu_target *target, const void *in);

#endif
