/* What the parts of libgpuiofs share. */
#ifndef GPUIO_CLIENT_CONTEXT_H
#define GPUIO_CLIENT_CONTEXT_H

#include "gpuio/route/route.h"
#include "gpuio/util/base.h"
#include "gpuio/util/thread.h"
#include "gpuio/util/workqueue.h"
#include "gpuiofs.h"

#define REQUIRE_FLAGS (GPUIOFS_REQUIRE_DAEMON | GPUIOFS_REQUIRE_P2P)

/*
 * One lock guards every table and reference count of the library. It is held only briefly, never
 * across I/O or a call of a GPU runtime, and across fork().
 */
void context_lock(void);
void context_unlock(void);

/* With the lock held: waits for, or announces, the fall of a count. */
void context_wait(void);
void context_wake(void);

/* Differs in the child of a fork(), whose inherited objects are of no use. */
unsigned context_generation(void);

struct workqueue *context_workers(void);

int check_flags(unsigned flags, unsigned known);

#endif
