#include "gpuio/client/sweep.h"

#include "gpuio/client/exit.h"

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

bool sweep_start(struct sweep *sweep, struct device_context *devctx,
		 bool (*step)(struct device_context *devctx), uint64_t period_ns)
{
	bool running;

	exit_watch();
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
