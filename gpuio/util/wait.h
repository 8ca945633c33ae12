/*
 * How a thread waits for something that is likely to come soon: it polls for a moment, and then
 * sleeps. Waking a thread on an idle processor takes longer than a small read.
 */
#ifndef GPUIO_UTIL_WAIT_H
#define GPUIO_UTIL_WAIT_H

#include <semaphore.h>
#include <stdbool.h>
#include <stdint.h>

#define WAIT_FOREVER UINT64_MAX

/*
 * The time until which to poll for the next request, after finishing one. 0 if the finished request
 * was long, or if there are no processors to spare.
 */
uint64_t poll_deadline(uint64_t request_began);

/* Yields the processor and returns true, or returns false once @deadline has passed. */
bool keep_polling(uint64_t deadline);

/*
 * Busy-waits without yielding, for a thread that every caller waits for. On a busy machine, a
 * thread that yields comes back a whole time slice later.
 */
void spin_ns(uint64_t ns);

/* How long to sleep before asking again for something slow, after having @waited for it. */
uint64_t poll_pause(uint64_t waited, uint64_t least, uint64_t most);

/*
 * Takes one post of @wakeup, polling until @poll_until and sleeping until @deadline, which are
 * times of now_ns(). False if none came. It orders no memory: read shared state under its lock.
 */
bool wait_for(sem_t *wakeup, uint64_t poll_until, uint64_t deadline);

#endif
