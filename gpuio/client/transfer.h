/* The synchronous transfers. */
#ifndef GPUIO_CLIENT_TRANSFER_H
#define GPUIO_CLIENT_TRANSFER_H

#include "gpuio/client/batch.h"

/* gpuiofs_readv() or gpuiofs_writev() on a file that the caller holds. */
ssize_t transfer_vector(struct file *file, bool write, struct gpuiofs_range *ranges, size_t count,
			unsigned flags);

/* What can be checked of a request without its file. */
int check_request(const struct gpuiofs_request *request, unsigned known_flags);

#endif
