#include "gpuio/route/context.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "gpuio/route/policy.h"
#include "gpuio/route/transfer.h"
#include "gpuio/util/numa.h"

static struct context *_Atomic contexts[DEVICE_KINDS][DEVICE_MAX_COUNT];
static _Atomic uint64_t staging_bytes;

static void free_staging(struct pool *pool, void *buffer)
{
	container_of(pool, struct context, staging)->device->ops->unpin(buffer);
	munmap(buffer, STAGING_SIZE);
	staging_bytes -= STAGING_SIZE;
}

struct context *context_of(struct device *device)
{
	struct context *_Atomic *slot = &contexts[device->ops->kind][device->ordinal];
	struct context *context = *slot, *other = NULL;

	if (context || !(context = calloc(1, sizeof(*context))))
		return context;
	context->device = device;
	context->staging.limit = STAGING_POOL_SIZE / STAGING_SIZE;
	context->staging.destroy = free_staging;
	context->p2p_staging.limit = P2P_THREADS;
	context->streams.limit = MAX_THREADS;
	context->rings.limit = context->pipelines.limit = UINT_MAX;
	workqueue_init(&context->workers, "gpuiofs-worker", MAX_WORKERS, device->numa_node);
	workqueue_init(&context->remote_workers, "gpuiofs-remote", MAX_REMOTE_WORKERS,
		       device->numa_node);
	if (atomic_compare_exchange_strong(slot, &other, context))
		return context;
	free(context);
	return other;
}

int context_get_staging(struct context *context, bool wait, struct pool_item **out)
{
	static atomic_flag warned = ATOMIC_FLAG_INIT;
	struct device *device = context->device;
	struct pool_item *item;
	int err = pool_get(&context->staging, wait, &item);

	if (err)
		return err;
	if (!item->object) {
		item->object = numa_map_huge(STAGING_SIZE, device->numa_node);
		if (!item->object) {
			pool_put(&context->staging, item);
			return fail(-ENOMEM, "out of memory for a staging buffer");
		}
		staging_bytes += STAGING_SIZE;
		if (device->ops->pin(item->object, STAGING_SIZE, false))
			route_warn(&warned, "bounced copies will be slow");
	}
	*out = item;
	return 0;
}

uint64_t route_staging_bytes(void)
{
	return staging_bytes;
}

void route_after_fork(void)
{
	for (int kind = 0; kind < DEVICE_KINDS; kind++)
		for (int ordinal = 0; ordinal < DEVICE_MAX_COUNT; ordinal++)
			contexts[kind][ordinal] = NULL;
	staging_bytes = 0;
}
