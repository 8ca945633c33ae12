/* The views of gpuiofs_map(). */
#ifndef GPUIO_CLIENT_VIEW_H
#define GPUIO_CLIENT_VIEW_H

#include "gpuio/client/context.h"

/* Fails if the range touches a view: the engine could write there, under every other process. */
int view_check_writable(const void *ptr, size_t size);

#endif
