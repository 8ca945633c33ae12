#include "gpuio/client/sweep.h"

#include <stdlib.h>

static void run(struct work *work)
{
	struct sweep *sweep = container_of(work, struct sweep, work);
	bool more;

	do {
		sleep_ns(sweep->period_ns);
		context_lock();
		sweep->wanted = false;
		if (!context.exiting) {
			context.sweep_steps++;
			context_unlock();
			more = sweep->step(sweep->devctx);
			context_lock();
			sweep->wanted |= more;
			context.sweep_steps--;
			context_wake();
		}
		more = sweep->running = sweep->wanted;
		context_unlock();
	} while (more);
}

/* A worker must not call a runtime that is being torn down. */
static void stop_at_exit(void)
{
	uint64_t deadline = now_ns() + EXIT_WAIT_NS;

	context_lock();
	context.exiting = true;
	while (context.sweep_steps && context_wait_until(deadline))
		;
	context_unlock();
}

/* Called after the runtime has started, so that our exit handler runs before the runtime's. */
static void watch_exit(void)
{
	atexit(stop_at_exit);
}

bool sweep_start(struct sweep *sweep, struct device_context *devctx,
		 bool (*step)(struct device_context *devctx), uint64_t period_ns)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	bool running;

	pthread_once(&once, watch_exit);
	context_lock();
	if (!sweep->running) {
		*sweep = (struct sweep){ { .run = run }, devctx, step, .period_ns = period_ns };
		sweep->running = !workqueue_submit(&devctx->workers, &sweep->work);
	}
	sweep->wanted = true;
	running = sweep->running;
	context_unlock();
	return running;
}
