/* Sizes and times as people write them. These record no error message. */
#ifndef GPUIO_UTIL_QUANTITY_H
#define GPUIO_UTIL_QUANTITY_H

#include <stdbool.h>
#include <stdint.h>

/* "4096", "512M", "1.5GiB": binary units, in either case. The result is below INT64_MAX. */
bool parse_size(const char *text, uint64_t *bytes);

/* "250ms", "10m", or a bare number of seconds. The result can be added to a clock in ns. */
bool parse_duration(const char *text, uint64_t *milliseconds);

#endif
