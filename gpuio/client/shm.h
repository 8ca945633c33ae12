/* Host memory that another process can map: a sealed memfd. A forked child does not inherit it. */
#ifndef GPUIO_CLIENT_SHM_H
#define GPUIO_CLIENT_SHM_H

#include "gpuio/client/context.h"

struct shm {
	struct private_fd memfd;
	char *base;
	size_t size;
};

/* @out must stay where it is until it is destroyed. */
int shm_create(size_t size, struct shm *out);
void shm_destroy(struct shm *shm);

/* Fills in a registration of all of it. */
void shm_describe(const struct shm *shm, struct gpuiofs_ioc_register *out);

#endif
