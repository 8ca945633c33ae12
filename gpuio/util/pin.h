/* The values of the mount option pin, as people write them. */
#ifndef GPUIO_UTIL_PIN_H
#define GPUIO_UTIL_PIN_H

#include "gpuio/util/base.h"
#include "gpuiofs_ioctl.h"

/* "unknown" for a value of a later version. */
static inline const char *pin_name(unsigned pin)
{
	static const char *const names[] = {
		[GPUIOFS_PIN_AUTO] = "auto",
		[GPUIOFS_PIN_PAGES] = "pages",
		[GPUIOFS_PIN_COPIES] = "copies",
		[GPUIOFS_PIN_NONE] = "none",
	};

	return pin < ARRAY_SIZE(names) ? names[pin] : "unknown";
}

#endif
