/* Descriptors that a cache keeps, and which must not crowd out those that requests need. */
#ifndef GPUIO_UTIL_DESCRIPTOR_H
#define GPUIO_UTIL_DESCRIPTOR_H

/* Returns a duplicate of @fd, or -EMFILE if it would lie in the last eighth of RLIMIT_NOFILE. */
int descriptor_keep(int fd);

#endif
