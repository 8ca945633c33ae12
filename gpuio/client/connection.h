/*
 * This process's connection to one mount's daemon. Registrations are made on its directory
 * descriptor, so they end with the process, and it closes with the last of them.
 */
#ifndef GPUIO_CLIENT_CONNECTION_H
#define GPUIO_CLIENT_CONNECTION_H

#include "gpuio/client/file.h"

struct connection {
	uint64_t mount_id;
	dev_t dev;
	int directory;
	int fence;
	atomic_bool lost; /* the daemon has died, and its engine has let go */
	unsigned refs;
	struct scratch *scratches; /* see scratch.h */
	struct connection *next;
};

/* 0 if @fd is not on a gpuiofs mount. */
uint64_t mount_id_of(int fd);

/* The same without a round trip, if there is a connection: that keeps its device number from reuse.
 */
uint64_t connected_mount_id(dev_t dev);

int connection_get(const struct file *file, struct connection **out);
void connection_hold(struct connection *connection);
void connection_put(struct connection *connection);

/*
 * An ioctl whose argument ends in @status. Returns 0 or -errno, with the daemon's error message. If
 * the daemon has died, this waits until its engine touches no buffer, and gives -ENOTCONN with
 * GPUIOFS_ADVICE_LOCAL.
 */
int connection_call(struct connection *connection, int fd, unsigned long command, void *argument,
		    struct gpuiofs_ioc_status *status);

/* The same with signals held back, for a call that has been interrupted and must get somewhere. */
int connection_call_undisturbed(struct connection *connection, int fd, unsigned long command,
				void *argument, struct gpuiofs_ioc_status *status);

/* Registers a buffer behind the connection's fence. On failure in->status has the advice. */
int connection_register(struct connection *connection, struct gpuiofs_ioc_register *in);
void connection_unregister(struct connection *connection, uint64_t id);

/* Records the error message, and returns -ENOTCONN. */
int daemon_is_gone(void);

/* For the child of a fork(). */
void connection_after_fork(void);

#endif
