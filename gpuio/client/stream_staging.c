#include "gpuio/client/stream_staging.h"

#include <sys/mman.h>
#include <utlist.h>

#include "gpuio/client/sweep.h"

#define MIN_STAGING MIB
#define IDLE_NS	    NS_PER_S
/*
 * This much is never freed. CUDA unpins only after all queued work, and blocks the process's other
 * calls until then. If a stream is waiting for one of those calls, that is a deadlock.
 */
#define KEPT (2 * STREAM_STAGING_MAX)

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

static bool free_idle(struct device_context *devctx)
{
	struct stream_staging *idle = NULL, *staging, *next;
	size_t total = 0;

	context_lock();
	LL_FOREACH(devctx->stagings, staging)
		total += staging->size;
	LL_FOREACH_SAFE(devctx->stagings, staging, next) {
		if (total > KEPT && !staging->users && now_ns() - staging->used_at >= IDLE_NS) {
			total -= staging->size;
			LL_DELETE(devctx->stagings, staging);
			LL_PREPEND(idle, staging);
		}
	}
	context_unlock();
	LL_FOREACH_SAFE(idle, staging, next)
		staging_destroy(devctx->device, staging);
	return total > KEPT;
}

static struct stream_staging *find(const struct device_context *devctx, void *stream, size_t size)
{
	struct stream_staging *staging, *idle = NULL;

	LL_FOREACH(devctx->stagings, staging) {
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
	struct device_context *devctx = context_device(device);
	struct stream_staging *staging;

	if (!devctx)
		return out_of_memory();
	size = MIN(size, STREAM_STAGING_MAX);
	context_lock();
	staging = find(devctx, stream, size);
	if (!staging) {
		int err;

		context_unlock();
		err = staging_create(device, size, &staging);
		if (err)
			return err;
		context_lock();
		LL_PREPEND(devctx->stagings, staging);
	}
	staging->stream = stream;
	staging->thread = pthread_self();
	staging->users++;
	context_unlock();
	sweep_start(&devctx->staging_sweep, devctx, free_idle, IDLE_NS / 2);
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
