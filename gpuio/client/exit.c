#include "gpuio/client/exit.h"

#include <stdlib.h>

#include "gpuio/client/saver.h"

/* How long the exit waits for a worker that may be calling a runtime. */
#define EXIT_WAIT_NS (2 * NS_PER_S)

static bool all_are_idle(void)
{
	for (const struct saver *saver = context.savers; saver; saver = saver->hh.next)
		if (!saver_is_idle(saver))
			return false;
	return !context.sweep_steps;
}

static void await_workers(void)
{
	uint64_t deadline = now_ns() + EXIT_WAIT_NS;

	while (!all_are_idle() && context_wait_until(deadline))
		;
}

/* A save's copies may finish first, since a later exit handler could be waiting for them. */
static void stop_at_exit(void)
{
	context_lock();
	context.exiting = true;
	await_workers();
	for (struct saver *saver = context.savers; saver; saver = saver->hh.next)
		if (saver->additions)
			failure_keep(&saver->failure, fail(-ECANCELED, "the process is exiting"));
	context_wake();
	await_workers();
	context_unlock();
}

static void watch(void)
{
	atexit(stop_at_exit);
}

void exit_watch(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, watch);
}
