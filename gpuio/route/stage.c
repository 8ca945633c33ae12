#include "gpuio/route/stage.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <utlist.h>

#include "gpuio/route/transfer.h"

#define POOL_SIZE (256 * MIB)

static struct pool {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct stage *idle;
	atomic_uint made;
	atomic_uint next_ticket, serving;
} pool = { .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP, .changed = PTHREAD_COND_INITIALIZER };

/* Huge pages make for quick pinning and long disk requests. */
static char *map_aligned(void)
{
	char *map = mmap(NULL, STAGE_SIZE + HUGE_PAGE, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	size_t lead;

	if (map == MAP_FAILED)
		return NULL;
	lead = align_up((uintptr_t)map, HUGE_PAGE) - (uintptr_t)map;
	if (lead)
		munmap(map, lead);
	munmap(map + lead + STAGE_SIZE, HUGE_PAGE - lead);
	madvise(map + lead, STAGE_SIZE, MADV_HUGEPAGE);
	madvise(map + lead, STAGE_SIZE, MADV_DONTFORK);
	return map + lead;
}

static struct stage *stage_create(void)
{
	struct stage *stage = calloc(1, sizeof(*stage));

	if (stage && (stage->memory = map_aligned()))
		return stage;
	free(stage);
	return NULL;
}

/* One runtime at a time: a second may refuse what the first has pinned. */
static void stage_pin(struct stage *stage, struct device *device)
{
	static atomic_flag warned = ATOMIC_FLAG_INIT;
	struct device *old = stage->pinned_by;
	struct device_scope scope;

	if (device->ops->kind == DEVICE_HOST || (old && old->ops == device->ops))
		return;
	if (old && !old->ops->enter(old, &scope)) {
		old->ops->unpin(stage->memory);
		old->ops->leave(&scope);
	}
	stage->pinned_by = device->ops->pin(stage->memory, STAGE_SIZE, false) ? NULL : device;
	if (!stage->pinned_by)
		route_warn(&warned, "bounced copies will be slow");
}

static bool pool_has_room(void)
{
	return pool.idle || pool.made < POOL_SIZE / STAGE_SIZE;
}

static struct stage *pool_take(void)
{
	struct stage *stage = pool.idle;

	if (stage)
		LL_DELETE(pool.idle, stage);
	else if ((stage = stage_create()))
		pool.made++;
	return stage;
}

int stage_get(struct device *device, bool wait, struct stage **out)
{
	struct stage *stage;

	pthread_mutex_lock(&pool.lock);
	if (stage_wanted() || !pool_has_room()) {
		unsigned ticket;

		if (!wait) {
			pthread_mutex_unlock(&pool.lock);
			return -EAGAIN;
		}
		ticket = pool.next_ticket++;
		while (ticket != pool.serving || !pool_has_room())
			pthread_cond_wait(&pool.changed, &pool.lock);
		pool.serving++;
		pthread_cond_broadcast(&pool.changed);
	}
	stage = pool_take();
	pthread_mutex_unlock(&pool.lock);
	if (!stage)
		return fail(-ENOMEM, "out of memory for a bounce buffer");
	stage_pin(stage, device);
	*out = stage_hold(stage);
	return 0;
}

struct stage *stage_hold(struct stage *stage)
{
	stage->holds++;
	return stage;
}

void stage_put(struct stage *stage)
{
	if (--stage->holds)
		return;
	pthread_mutex_lock(&pool.lock);
	LL_PREPEND(pool.idle, stage);
	pthread_cond_broadcast(&pool.changed);
	pthread_mutex_unlock(&pool.lock);
}

bool stage_wanted(void)
{
	return pool.next_ticket != pool.serving;
}

uint64_t route_staging_bytes(void)
{
	return pool.made * STAGE_SIZE;
}

void stage_forget(void)
{
	pool = (struct pool){ .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
			      .changed = PTHREAD_COND_INITIALIZER };
}
