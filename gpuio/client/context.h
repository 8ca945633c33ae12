/*
 * The state of libgpuiofs.
 *
 * Lock order: a queue's lock, an exported buffer's or that of a device's imports, then the
 * context's. A batch's lock and a work queue's are leaves. Only an exported buffer's and the
 * imports' are held across I/O or a call of a GPU runtime.
 */
#ifndef GPUIO_CLIENT_CONTEXT_H
#define GPUIO_CLIENT_CONTEXT_H

#include "gpuio/client/intervals.h"
#include "gpuio/route/route.h"
#include "gpuio/util/base.h"
#include "gpuio/util/thread.h"
#include "gpuio/util/workqueue.h"
#include "gpuiofs.h"

#define REQUIRE_FLAGS (GPUIOFS_REQUIRE_DAEMON | GPUIOFS_REQUIRE_P2P)

/* A descriptor that a forked child closes, since it would keep the parent's resources alive. */
struct private_fd {
	int fd;
	struct private_fd *prev, *next;
};

/* The arenas of host memory whose slots have one size. */
struct size_class {
	struct arena *available; /* those with a free slot */
	size_t bytes;		 /* of all its arenas */
};

#define SIZE_CLASSES 17

struct device_context;

/* See sweep.h. */
struct sweep {
	struct work work;
	struct device_context *devctx;
	bool (*step)(struct device_context *devctx);
	uint64_t period_ns;
	bool running, wanted;
};

/* The resident files that this process has imported for reads on one device. */
struct resident_imports {
	pthread_mutex_t lock;	   /* held while importing and closing */
	struct imported_copy *all; /* the newest first */
	struct sweep sweep;
};

/* The library's state for one device. */
struct device_context {
	struct device *device;
	struct workqueue workers;
	struct workqueue call_workers; /* see worker.h */
	struct workqueue savers;       /* only the host's is used, for all saves */
	struct stream_staging *stagings;
	struct sweep staging_sweep;
	struct save_staging *save_stagings; /* those not in use */
	struct resident_imports imports;
	struct refusal *refusals;
	struct device_context *next;
};

/* The context's lock guards all of it, and every reference count. A forked child keeps @files. */
extern struct context {
	struct file *files;

	struct saver *savers;
	struct intervals registrations, arenas, views;
	atomic_size_t view_count;
	struct size_class size_classes[SIZE_CLASSES];
	struct connection *connections;
	struct mount_table *resident_tables;
	struct device_context *devices;
	struct private_fd *private_fds;
	unsigned sweep_steps; /* those running now */
	bool exiting;
} context;

void context_lock(void);
void context_unlock(void);

/* With the lock held: wait for, or announce, a change of any state that the lock guards. */
void context_wait(void);
bool context_wait_until(uint64_t deadline);
void context_wake(void);

/* Differs in the child of a fork(), whose inherited objects are of no use. */
unsigned context_generation(void);

/* The rest take the lock. */

/* Makes the device's context on first use; it is never freed. NULL if memory runs out. */
struct device_context *context_device(struct device *device);

/* Takes over @fd. @descriptor must stay where it is until it is closed. */
void private_fd_init(struct private_fd *descriptor, int fd);
void private_fd_close(struct private_fd *descriptor);

int check_flags(unsigned flags, unsigned known);

#endif
