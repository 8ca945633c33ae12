#include "gpuio/route/pool.h"

#include <stdlib.h>
#include <utlist.h>

#include "gpuio/util/error.h"

static bool is_turn_of(const struct pool *pool, unsigned ticket)
{
	return ticket == pool->serving && (pool->idle || pool->made < pool->limit);
}

int pool_get(struct pool *pool, bool wait, struct pool_item **out)
{
	struct pool_item *item;
	unsigned ticket;

	pthread_mutex_lock(&pool->lock);
	if (!wait && !is_turn_of(pool, pool->next_ticket)) {
		pthread_mutex_unlock(&pool->lock);
		return -EAGAIN;
	}
	for (ticket = pool->next_ticket++; !is_turn_of(pool, ticket);)
		pthread_cond_wait(&pool->changed, &pool->lock);
	pool->serving++;
	pthread_cond_broadcast(&pool->changed);
	item = pool->idle;
	if (item)
		LL_DELETE(pool->idle, item);
	else if ((item = calloc(1, sizeof(*item))))
		pool->made++;
	pthread_mutex_unlock(&pool->lock);
	if (!item)
		return out_of_memory();
	item->holds = 1;
	*out = item;
	return 0;
}

void pool_put(struct pool *pool, struct pool_item *item)
{
	if (--item->holds)
		return;
	pthread_mutex_lock(&pool->lock);
	LL_PREPEND(pool->idle, item);
	pthread_cond_broadcast(&pool->changed);
	pthread_mutex_unlock(&pool->lock);
}
