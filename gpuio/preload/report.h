/* Counts for `gpuiofs run --report`. */
#ifndef GPUIO_PRELOAD_REPORT_H
#define GPUIO_PRELOAD_REPORT_H

#include <stdbool.h>

#include "gpuio/util/outcome.h"

bool report_wanted(void);
void report_count(enum outcome outcome, uint64_t bytes);

/* The same by the outcome's name, for the hooks in Python. It is no public interface. */
void gpuiofs_preload_count(const char *outcome, uint64_t bytes);

#endif
