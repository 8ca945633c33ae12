#include "gpuio/client/stream_staging.h"

#include <sys/mman.h>
#include <utlist.h>

#define MIN_STAGING  MIB
#define IDLE_NS	     NS_PER_S
#define EXIT_WAIT_NS (2 * NS_PER_S)

static int staging_create(struct device *device, size_t wanted, struct stream_staging **out)
{
	struct stream_staging *staging = calloc(1, sizeof(*staging));
	int err;

	if (!staging)
		return out_of_memory();
	for (staging->size = MIN_STAGING; staging->size < wanted;)
		staging->size *= 8;
	staging->memory = mmap(NULL, staging->size, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (staging->memory == MAP_FAILED) {
		err = out_of_memory();
		goto free_staging;
	}
	madvise(staging->memory, staging->size, MADV_HUGEPAGE);
	madvise(staging->memory, staging->size, MADV_DONTFORK);
	/* A copy from memory that is not pinned would not keep to the stream's order. */
	err = device->ops->pin(staging->memory, staging->size, false);
	if (err)
		goto unmap;
	staging->buffer.memory =
		(struct memory){ device_host(), MEMORY_PINNED, staging->memory, staging->size, 0 };
	*out = staging;
	return 0;

unmap:
	munmap(staging->memory, staging->size);
free_staging:
	free(staging);
	return err;
}

static void staging_destroy(struct device *device, struct stream_staging *staging)
{
	struct device_scope scope;

	/* Memory that may still be pinned must keep its addresses. */
	if (!device->ops->enter(device, &scope)) {
		device->ops->unpin(staging->memory);
		device->ops->leave(&scope);
		munmap(staging->memory, staging->size);
	}
	free(staging);
}

static struct stream_staging *take_expired(struct device_context *part)
{
	struct stream_staging *staging;

	LL_FOREACH(part->stagings, staging) {
		if (!staging->users && now_ns() - staging->used_at >= IDLE_NS) {
			LL_DELETE(part->stagings, staging);
			break;
		}
	}
	return staging;
}

/* Unpinning may wait for the application's kernels, so it is kept off the application's threads. */
static void sweep(struct work *work)
{
	struct device_context *part = container_of(work, struct device_context, sweep);

	context_lock();
	while (part->stagings && !context.exiting) {
		struct stream_staging *staging = take_expired(part);

		context.unpinning += staging != NULL;
		context_unlock();
		if (staging)
			staging_destroy(part->device, staging);
		else
			sleep_ns(IDLE_NS / 2);
		context_lock();
		context.unpinning -= staging != NULL;
		context_wake();
	}
	part->sweeping = false;
	context_unlock();
}

/* A worker must not call a runtime that is being torn down. */
static void stop_sweeps(void)
{
	uint64_t deadline = now_ns() + EXIT_WAIT_NS;

	context_lock();
	context.exiting = true;
	while (context.unpinning && context_wait_until(deadline))
		;
	context_unlock();
}

/* After the runtime has started, so that this runs before its handlers. */
static void watch_exit(void)
{
	atexit(stop_sweeps);
}

/* Should no thread start, the next transfer tries again. */
static void ensure_sweep(struct device_context *part)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, watch_exit);
	if (atomic_exchange(&part->sweeping, true))
		return;
	part->sweep.run = sweep;
	if (workqueue_submit(&part->workers, &part->sweep))
		part->sweeping = false;
}

static struct stream_staging *find(const struct device_context *part, void *stream, size_t size)
{
	struct stream_staging *staging, *idle = NULL;

	LL_FOREACH(part->stagings, staging) {
		if (staging->size < size)
			continue;
		if (!staging->users && (!idle || staging->size < idle->size))
			idle = staging;
		if (staging->users && staging->stream == stream &&
		    pthread_equal(staging->thread, pthread_self()))
			return staging;
	}
	return idle;
}

int stream_staging_get(struct device *device, void *stream, size_t size,
		       struct stream_staging **out)
{
	struct device_context *part = context_device(device);
	struct stream_staging *staging;

	if (!part)
		return out_of_memory();
	size = MIN(size, STREAM_STAGING_MAX);
	context_lock();
	staging = find(part, stream, size);
	if (!staging) {
		int err;

		context_unlock();
		err = staging_create(device, size, &staging);
		if (err)
			return err;
		context_lock();
		LL_PREPEND(part->stagings, staging);
	}
	staging->stream = stream;
	staging->thread = pthread_self();
	staging->users++;
	context_unlock();
	ensure_sweep(part);
	*out = staging;
	return 0;
}

void stream_staging_put(struct stream_staging *staging)
{
	context_lock();
	staging->users--;
	staging->used_at = now_ns();
	context_unlock();
}
