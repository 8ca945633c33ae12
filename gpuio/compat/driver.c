#include "gpuio/compat/driver.h"

#include <pthread.h>
#include <stdatomic.h>

#include "gpuio/compat/batch.h"
#include "gpuio/compat/parameters.h"
#include "gpuio/compat/registry.h"
#include "gpuio/compat/stream.h"
#include "gpuio/util/thread.h"

/* By this the p2p route tells us from the vendor's library. */
const char gpuiofs_compat_marker[] = GPUIOFS_VERSION;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static _Atomic int64_t uses;
static bool has_been_open;

void driver_lock(void)
{
	pthread_mutex_lock(&lock);
}

void driver_unlock(void)
{
	pthread_mutex_unlock(&lock);
}

/* A thread that was cancelled here would keep the lock. */
void driver_wait(void)
{
	DEFER_CANCELLATION();

	pthread_cond_wait(&changed, &lock);
}

void driver_wake(void)
{
	pthread_cond_broadcast(&changed);
}

static void start_child(void)
{
	pthread_cond_init(&changed, NULL);
	batch_forget();
	driver_unlock();
}

/* All that a program pays for being preloaded with this library. */
__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(driver_lock, driver_unlock, start_child);
}

bool driver_is_open(void)
{
	return uses > 0;
}

static void add_use(bool only_first)
{
	driver_lock();
	if (!uses)
		parameters_apply();
	if (!uses || !only_first)
		uses++;
	has_been_open = true;
	driver_unlock();
}

void driver_ensure_open(void)
{
	if (!driver_is_open())
		add_use(true);
}

hipFileError_t API(DriverOpen)(void)
{
	add_use(false);
	return status(hipFileSuccess);
}

hipFileError_t API(DriverClose)(void)
{
	struct registry left = { 0 };
	bool valid;

	driver_lock();
	valid = driver_is_open() || (has_been_open && dialect.closes_again);
	if (driver_is_open() && !--uses) {
		left = registry_take();
		stream_forget();
		parameters_reset();
	}
	driver_unlock();
	registry_release(&left);
	return status(valid ? hipFileSuccess : hipFileDriverNotInitialized);
}

int64_t API(UseCount)(void)
{
	return uses;
}
