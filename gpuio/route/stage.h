/*
 * The bounce pool: a bounded number of stages, made on demand. A stage is two slots of pinned
 * memory, so that one can be filled while the GPU empties the other, and a ring to fill them.
 */
#ifndef GPUIO_ROUTE_STAGE_H
#define GPUIO_ROUTE_STAGE_H

#include "gpuio/device/device.h"
#include "gpuio/route/fileio.h"
#include "gpuio/util/base.h"

#define STAGE_SLOTS	2
#define STAGE_SLOT_SIZE (2 * MIB)
#define STAGE_SIZE	(STAGE_SLOTS * STAGE_SLOT_SIZE)

struct stage {
	char *memory;
	struct device *pinned_by; /* NULL while only the host has used it */
	struct ring ring;
	unsigned holds;
	struct stage *next;
};

/*
 * Call with @device entered. Waiters are served in order; without @wait the result is -EAGAIN when
 * the pool is used up. If the runtime refuses to pin, the stage is handed out all the same: its
 * copies are then slower, and still right.
 */
int stage_get(struct device *device, bool wait, struct stage **out);
void stage_put(struct stage *stage);

/* For the thread that has it: the stage then takes one more stage_put(). */
struct stage *stage_hold(struct stage *stage);

/* Whether someone waits. A long transfer then gives its stage up, and queues again. */
bool stage_wanted(void);

/* For the child of a fork(). */
void stage_forget(void);

#endif
