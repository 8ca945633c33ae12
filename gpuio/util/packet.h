/* Fixed-size packets with descriptors, over SOCK_SEQPACKET. These record no error message. */
#ifndef GPUIO_UTIL_PACKET_H
#define GPUIO_UTIL_PACKET_H

#include <stddef.h>

#define PACKET_MAX_FDS 72

struct packet_fds {
	unsigned count;
	int fd[PACKET_MAX_FDS];
};

/* @fds may be NULL, and stay the caller's. @flags are those of send(2). */
int packet_send(int socket, const void *data, size_t size, const struct packet_fds *fds, int flags);

/*
 * -EPIPE once the peer has gone, -EPROTO for a packet of another size. -EMFILE means that the data
 * arrived without its descriptors. If @fds is NULL, any that were sent are discarded.
 */
int packet_receive(int socket, void *data, size_t size, struct packet_fds *fds, int flags);

void packet_close_fds(struct packet_fds *fds);

#endif
