/* Host memory: which blocks it takes in, in which place, and which make way for them. */
#ifndef GPUIO_CACHE_HOST_H
#define GPUIO_CACHE_HOST_H

/* With the lock held. Evicts until the budget and the limit hold, as far as holds allow. */
void host_trim(void);

#endif
