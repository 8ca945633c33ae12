#include "gpuio/client/context.h"

#include "gpuio/client/buffer.h"
#include "gpuio/client/connection.h"
#include "gpuio/client/file.h"
#include "gpuio/client/host_memory.h"
#include "gpuio/client/stream_staging.h"
#include "gpuio/client/view.h"
#include "gpuio/util/numa.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static unsigned generation;
static struct workqueue workers;

struct workqueue *context_workers(void)
{
	return &workers;
}

void context_lock(void)
{
	pthread_mutex_lock(&lock);
}

void context_unlock(void)
{
	pthread_mutex_unlock(&lock);
}

void context_wait(void)
{
	pthread_cond_wait(&changed, &lock);
}

void context_wake(void)
{
	pthread_cond_broadcast(&changed);
}

unsigned context_generation(void)
{
	return generation;
}

/* The child keeps its file handles. It must keep nothing that holds the parent's buffers alive. */
static void start_child(void)
{
	generation++;
	pthread_cond_init(&changed, NULL);
	workqueue_init(&workers, "gpuiofs-group", 48, NUMA_ANY);
	route_forget();
	stream_staging_after_fork();
	view_after_fork();
	buffer_after_fork();
	host_after_fork();
	connection_after_fork();
	file_after_fork();
	context_unlock();
}

__attribute__((constructor)) static void watch_forks(void)
{
	workqueue_init(&workers, "gpuiofs-group", 48, NUMA_ANY);
	pthread_atfork(context_lock, context_unlock, start_child);
}

int check_flags(unsigned flags, unsigned known)
{
	if (flags & ~known)
		return fail(-EINVAL, "flags %#x are unknown, or mean nothing here", flags & ~known);
	return 0;
}

const char *gpuiofs_version(void)
{
	return GPUIOFS_VERSION;
}

const char *gpuiofs_last_error(void)
{
	return error_text();
}
