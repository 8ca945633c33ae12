/* Host memory that another process can map: a sealed memfd. A forked child does not inherit it. */
#ifndef GPUIO_CLIENT_SHM_H
#define GPUIO_CLIENT_SHM_H

#include "gpuio/client/context.h"

struct shm {
	int fd;
	char *base;
	size_t size;
};

int shm_create(size_t size, struct shm *out);
void shm_destroy(struct shm *shm);

/* Fills in a registration of all of it. */
void shm_describe(const struct shm *shm, struct gpuiofs_ioc_register *out);

#endif
