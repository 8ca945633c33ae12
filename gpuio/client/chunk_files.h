/*
 * Recognises a process that writes a new file for each chunk and reads it back soon, as KV caches
 * do. An engine would open each file anew and have nothing of it cached, so it only adds its
 * round trips, and the polling that shortens them.
 */
#ifndef GPUIO_CLIENT_CHUNK_FILES_H
#define GPUIO_CLIENT_CHUNK_FILES_H

#include "gpuio/client/batch.h"

/* Notes a transfer that the daemon could make, and says whether it is of such a file. */
bool chunk_files_match(const struct batch *batch, uint64_t bytes);

#endif
