/* What a transfer did. */
#ifndef GPUIO_CLIENT_REPORT_H
#define GPUIO_CLIENT_REPORT_H

#include "gpuio/client/context.h"

/* Keeps it for this thread's gpuiofs_last_report(). */
void report_publish(const struct gpuiofs_report *report);

#endif
