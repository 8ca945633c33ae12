#include "gpuio/util/wait.h"

#include <errno.h>
#include <sched.h>

#include "gpuio/util/base.h"
#include "gpuio/util/thread.h"

#define SHORT_REQUEST_NS (2 * NS_PER_MS)
#define POLL_NS		 (400 * NS_PER_US)
#define POLL_PROCESSORS	 8

uint64_t poll_deadline(uint64_t request_began)
{
	uint64_t now = now_ns();

	if (now - request_began > SHORT_REQUEST_NS || processor_count() < POLL_PROCESSORS)
		return 0;
	return now + POLL_NS;
}

bool keep_polling(uint64_t deadline)
{
	if (now_ns() >= deadline)
		return false;
	sched_yield();
	return true;
}

void spin_ns(uint64_t ns)
{
	for (uint64_t end = now_ns() + ns; now_ns() < end;)
		;
}

uint64_t poll_pause(uint64_t waited, uint64_t least, uint64_t most)
{
	return MIN(MAX(waited / 8, least), most);
}

bool wait_for(sem_t *wakeup, uint64_t poll_until, uint64_t deadline)
{
	struct timespec until = timespec_of(deadline);
	int err;

	do {
		if (!sem_trywait(wakeup))
			return true;
	} while (keep_polling(MIN(poll_until, deadline)));
	if (deadline <= poll_until)
		return false;
	do
		err = deadline == WAIT_FOREVER ? sem_wait(wakeup)
					       : sem_clockwait(wakeup, CLOCK_MONOTONIC, &until);
	while (err && errno == EINTR);
	return !err;
}
