/* Shared memory for the lists of one call. A connection keeps what it has used, registered. */
#ifndef GPUIO_CLIENT_SCRATCH_H
#define GPUIO_CLIENT_SCRATCH_H

#include "gpuio/client/connection.h"
#include "gpuio/client/shm.h"

#define SCRATCH_SIZE (256 * KIB)

struct scratch {
	struct shm shm;
	uint64_t id; /* 0 while it is not registered */
	bool busy;
	struct scratch *next;
};

int scratch_get(struct connection *connection, struct scratch **out);
void scratch_put(struct scratch *scratch);

/* Registers it if need be. On failure *@advice says what to try. */
int scratch_share(struct connection *connection, struct scratch *scratch, unsigned *advice);

/* Their registrations end with the connection. */
void scratch_free_all(struct connection *connection);

/* For the child of a fork(), which has their descriptors but not their memory. */
void scratch_after_fork(struct connection *connection);

#endif
