#include "gpuio/preload/idle.h"

#include <stdatomic.h>

#include "gpuio/preload/hook.h"
#include "gpuio/preload/readahead.h"
#include "gpuio/preload/source.h"
#include "gpuio/util/numa.h"
#include "gpuio/util/thread.h"
#include "gpuio/util/workqueue.h"

#define SWEEP_NS (50 * NS_PER_MS)

/* Calls of idle_watch() since the work was submitted; 0 once it has ended. */
static _Atomic uint64_t calls;
static struct workqueue sweeper;

static void sweep(UNUSED struct work *work)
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
}

void idle_watch(void)
{
	static struct work work = { .run = sweep };

	if (calls++)
		return;
	if (!sweeper.name)
		workqueue_init(&sweeper, "gpuiofs-sweep", 1, NUMA_ANY);
	if (workqueue_submit(&sweeper, &work))
		calls = 0;
}

void idle_after_fork(void)
{
	calls = 0;
	sweeper.name = NULL;
}
