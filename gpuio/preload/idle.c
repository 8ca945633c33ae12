#include "gpuio/preload/idle.h"

#include <stdatomic.h>

#include "gpuio/preload/hook.h"
#include "gpuio/preload/readahead.h"
#include "gpuio/preload/source.h"
#include "gpuio/util/thread.h"

#define SWEEP_NS (50 * NS_PER_MS)

/* Calls of idle_watch() since the thread started; 0 while there is none. */
static _Atomic uint64_t calls;

static void after_fork(void)
{
	calls = 0;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, after_fork);
}

static void *watch(UNUSED void *arg)
{
	uint64_t seen, before;
	bool left;

	in_hook = true;
	do {
		sleep_ns(SWEEP_NS);
		seen = calls;
		before = now_ns() - RUN_IDLE_NS;
		left = source_sweep(before);
		left |= readahead_sweep(before);
	} while (left || !atomic_compare_exchange_strong(&calls, &seen, 0));
	return NULL;
}

void idle_watch(void)
{
	if (!calls++ && thread_start(watch, NULL))
		calls = 0;
}
