/* Finds out whether a descriptor is on a gpuiofs mount. */
#ifndef GPUIO_UTIL_HELLO_H
#define GPUIO_UTIL_HELLO_H

#include "gpuiofs_ioctl.h"

/* The handshake. -ENOTTY if @fd is not on such a mount, and -ENOTCONN if its daemon has died. */
int hello_ask(int fd, struct gpuiofs_ioc_hello *out);

#endif
