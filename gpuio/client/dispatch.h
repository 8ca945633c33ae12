/* Divides a call's ranges into groups, one for each buffer, and runs those side by side. */
#ifndef GPUIO_CLIENT_DISPATCH_H
#define GPUIO_CLIENT_DISPATCH_H

#include "gpuio/client/batch.h"

/*
 * Gives each of the ranges, which are in order of address, its outcome. Those that have an error
 * already, or no bytes and no name, are only moved to the end.
 */
void dispatch(struct batch *batch, struct range *ranges, size_t count);

#endif
