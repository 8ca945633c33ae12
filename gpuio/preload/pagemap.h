/* Finds the pages of a mapping that are no longer the file's, because the program wrote to them. */
#ifndef GPUIO_PRELOAD_PAGEMAP_H
#define GPUIO_PRELOAD_PAGEMAP_H

#include <stddef.h>

/* 1 if the range has an anonymous page, in memory or in swap; 0 if not; or -errno. */
int pagemap_has_anonymous(const void *ptr, size_t size);

#endif
