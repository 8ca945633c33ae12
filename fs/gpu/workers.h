/*
 * Steps that may block for as long as a client likes. Each user has a work queue for them, away
 * from the threads that serve the filesystem and the engines, so that a user can hold up only
 * itself.
 */
#ifndef FS_GPU_WORKERS_H
#define FS_GPU_WORKERS_H

#include "fs/gpu/call.h"

/* Without the lock. Fails if the user has too many waiting, unless it @must be taken. */
int workers_submit(struct call *call, void (*step)(struct call *call), bool must);

/* Gives the steps that still run a moment to end. False if some have not. */
bool workers_stop(void);

#endif
