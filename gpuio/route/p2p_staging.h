/*
 * GPU buffers of this process's own, for a storage driver that refuses imported memory: the bytes
 * go by P2P to one of these, and from there by a copy within the GPU. Such copies slow the
 * application's kernels, so only transfers that require P2P are staged.
 */
#ifndef GPUIO_ROUTE_P2P_STAGING_H
#define GPUIO_ROUTE_P2P_STAGING_H

#include "gpuio/route/source.h"

/* As p2p_ops.transfer, for at most P2P_CHUNK_SIZE bytes. Waits for a free buffer. */
int p2p_staged_transfer(struct source *source, struct p2p_io *io);

#endif
