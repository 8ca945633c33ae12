/* Opening the driver, which counts its uses. */
#ifndef GPUIO_COMPAT_OPEN_H
#define GPUIO_COMPAT_OPEN_H

#include "gpuio/compat/context.h"

/* Without the lock. Counts one use unless the driver is open. */
void driver_ensure_open(void);

#endif
