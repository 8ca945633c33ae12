#include "gpuio/route/pipeline.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "gpuio/route/copy_queue.h"
#include "gpuio/route/fill_queue.h"
#include "gpuio/util/wait.h"

#define MAX_CHUNKS 128
/* How long the owner polls before it sleeps; see should_poll(). */
#define POLL_NS (3 * NS_PER_MS)
/* A worker that was about to stop may count as recruited, so the owner retries after this. */
#define RECRUIT_NS NS_PER_MS

static const struct route *const routes[] = {
	[ROUTE_CACHED] = &route_cached,
	[ROUTE_P2P] = &route_p2p,
	[ROUTE_BOUNCE] = &route_bounce,
	[ROUTE_NAMED] = &route_named,
};

struct pipeline {
	struct context *context;
	struct transfer *transfer;
	struct device_scope scope;
	struct pool_item *item; /* this pipeline's item in context->pipelines */

	struct chunk *open; /* takes more spans */
	struct fill_queue fills;
	struct chunk *to_copy; /* wait for room on the link */
	struct copy_queue copies;
	struct chunk *spare;
	unsigned chunks; /* in all stages */
	uint64_t queued;

	struct pool_item *staging; /* from which chunks are being cut, or NULL */
	size_t staging_used;
	uint64_t poll_until; /* 0 while chunks move */
	bool napped, ran_dry;
};

static void complete(struct pipeline *pipeline, struct chunk *chunk)
{
	if (chunk->route->complete)
		chunk->route->complete(chunk);
	if (chunk->staging)
		pool_put(&pipeline->context->staging, chunk->staging);
	source_put(chunk->source);
	LL_PREPEND(pipeline->spare, chunk);
	pipeline->chunks--;
}

static bool needs_copy(const struct pipeline *pipeline, const struct chunk *chunk)
{
	return (chunk->staged || chunk->block) && !(pipeline->transfer->flags & TRANSFER_DISCARD);
}

static void after_fill(struct pipeline *pipeline, struct chunk *chunk)
{
	if (!transfer_writes(pipeline->transfer) && needs_copy(pipeline, chunk)) {
		DL_APPEND(pipeline->to_copy, chunk);
	} else {
		pipeline->queued -= chunk->used;
		complete(pipeline, chunk);
	}
}

static void start_fill(struct pipeline *pipeline, struct chunk *chunk)
{
	if (chunk->route->fill && chunk->count)
		fill_queue_push(&pipeline->fills, chunk);
	else
		after_fill(pipeline, chunk);
}

/* Passes each of a list of chunks to @stage. False if there were none. */
static bool pass_on(struct pipeline *pipeline, struct chunk *chunks,
		    void (*stage)(struct pipeline *pipeline, struct chunk *chunk))
{
	struct chunk *chunk, *next;

	DL_FOREACH_SAFE(chunks, chunk, next)
		stage(pipeline, chunk);
	return chunks;
}

static bool after_copies(struct pipeline *pipeline, struct chunk *chunks)
{
	return pass_on(pipeline, chunks,
		       transfer_writes(pipeline->transfer) ? start_fill : complete);
}

/* Moves chunks to their next stages, without waiting. False if none moved. */
static bool advance(struct pipeline *pipeline)
{
	struct copy_queue *copies = &pipeline->copies;
	bool moved = pass_on(pipeline, fill_queue_collect(&pipeline->fills), after_fill);
	struct chunk *chunk;

	while (after_copies(pipeline, copy_queue_reap(copies)))
		moved = true;
	pipeline->ran_dry |= pipeline->napped && copy_queue_is_empty(copies);
	pipeline->napped = false;
	while ((chunk = pipeline->to_copy)) {
		/* A write's fill waits for its own copy alone. */
		if (transfer_writes(pipeline->transfer))
			copy_queue_flush(copies);
		if (!copy_queue_has_room(copies))
			break;
		DL_DELETE(pipeline->to_copy, chunk);
		if (!transfer_writes(pipeline->transfer))
			pipeline->queued -= chunk->used;
		copy_queue_submit(copies, chunk);
		moved = true;
	}
	return moved;
}

/* Polling pays for a write or the end of a read, unless it waits for storage or a busy link. */
static bool should_poll(struct pipeline *pipeline, bool draining)
{
	if (pipeline->fills.chunks && pipeline->fills.waits)
		return false;
	return (transfer_writes(pipeline->transfer) || (draining && !pipeline->to_copy)) &&
	       !copy_queue_shares_link(&pipeline->copies);
}

/*
 * A finished fill wakes the owner. Copies are polled between naps, which costs less CPU time than a
 * blocking event.
 */
static void await(struct pipeline *pipeline, bool draining)
{
	struct copy_queue *copies = &pipeline->copies;
	uint64_t now = now_ns(), deadline = WAIT_FOREVER;
	bool poll = should_poll(pipeline, draining);

	if (poll && !pipeline->fills.chunks &&
	    after_copies(pipeline, copy_queue_reap_short(copies)))
		return;
	pipeline->poll_until = pipeline->poll_until ?: now + POLL_NS;
	if (!poll || !pipeline->fills.chunks)
		copy_queue_flush(copies);
	if (poll && keep_polling(pipeline->poll_until))
		return;
	if (!copy_queue_is_empty(copies)) {
		deadline = now + copy_queue_nap_ns(copies, pipeline->ran_dry);
		pipeline->ran_dry = false;
		pipeline->napped = pipeline->to_copy;
	} else if (pipeline->fills.unclaimed) {
		deadline = now + RECRUIT_NS;
	}
	wait_for(&pipeline->fills.wakeup, 0, deadline);
}

/* Makes progress or waits. At least one chunk must be in the pipeline. */
static void step(struct pipeline *pipeline, bool draining)
{
	if (advance(pipeline) || fill_queue_help(&pipeline->fills))
		pipeline->poll_until = 0;
	else
		await(pipeline, draining);
}

static void drop_staging(struct pipeline *pipeline)
{
	if (pipeline->staging)
		pool_put(&pipeline->context->staging, pipeline->staging);
	pipeline->staging = NULL;
}

/*
 * Makes room for @size bytes in pipeline->staging. It waits for other transfers' buffers only while
 * this one has no chunk, so transfers cannot deadlock.
 */
static int reserve_staging(struct pipeline *pipeline, size_t size, size_t alignment)
{
	int err;

	pipeline->staging_used = align_up(pipeline->staging_used, alignment);
	if (pipeline->staging && pipeline->staging_used + size <= STAGING_SIZE)
		return 0;
	drop_staging(pipeline);
	pipeline->staging_used = 0;
	while ((err = context_get_staging(pipeline->context, !pipeline->chunks,
					  &pipeline->staging)) == -EAGAIN)
		step(pipeline, false);
	return err;
}

static int open_chunk(struct pipeline *pipeline, struct source *source,
		      const struct decision *decision)
{
	size_t alignment = decision->direct ? source->file.align.file : CACHE_LINE;
	int err = decision->staged ? reserve_staging(pipeline, decision->chunk_size, alignment) : 0;
	struct chunk *chunk = pipeline->spare;

	if (err)
		return err;
	if (chunk)
		LL_DELETE(pipeline->spare, chunk);
	else if (!(chunk = malloc(sizeof(*chunk))))
		return out_of_memory();
	memset(chunk, 0, offsetof(struct chunk, segments));
	chunk->source = source;
	chunk->decision = *decision;
	chunk->route = routes[decision->route];
	if (decision->staged) {
		chunk->staging = pipeline->staging;
		chunk->staging->holds++;
		chunk->staged = (char *)chunk->staging->object + pipeline->staging_used;
	}
	source->holds++;
	pipeline->chunks++;
	pipeline->open = chunk;
	return 0;
}

/* Starts the open chunk on its stages, and returns once another may follow. */
static void close_chunk(struct pipeline *pipeline)
{
	struct chunk *chunk = pipeline->open;
	uint64_t limit = chunk->decision.max_queued;

	pipeline->open = NULL;
	pipeline->queued += chunk->used;
	pipeline->copies.limit = chunk->decision.in_flight;
	if (chunk->staging)
		pipeline->staging_used += chunk->used;
	if (transfer_writes(pipeline->transfer) && needs_copy(pipeline, chunk))
		DL_APPEND(pipeline->to_copy, chunk);
	else
		start_fill(pipeline, chunk);
	advance(pipeline);
	while (pipeline->queued > limit || pipeline->chunks == MAX_CHUNKS)
		step(pipeline, false);
}

static bool suits(const struct chunk *chunk, const struct source *source,
		  const struct decision *decision)
{
	return chunk->source == source && chunk->decision.route == decision->route &&
	       chunk->decision.direct == decision->direct &&
	       chunk->decision.stripe_size == decision->stripe_size;
}

static bool is_full(const struct chunk *chunk)
{
	return chunk->used >= chunk->decision.chunk_size || chunk->count == CHUNK_SEGMENTS ||
	       chunk->rest.size;
}

void pipeline_add(struct pipeline *pipeline, struct source *source, const struct decision *decision,
		  struct span span)
{
	bool added;

	if (pipeline->open && !suits(pipeline->open, source, decision))
		close_chunk(pipeline);
	do {
		int err = pipeline->open ? 0 : open_chunk(pipeline, source, decision);

		if (err) {
			transfer_cut(pipeline->transfer, span.range, span.start, err);
			return;
		}
		added = pipeline->open->route->add(pipeline->open, &span);
		if (!added || is_full(pipeline->open))
			close_chunk(pipeline);
	} while (span.size ? transfer_wants(pipeline->transfer, &span) : !added);
}

bool pipeline_drain_step(struct pipeline *pipeline)
{
	if (pipeline->open)
		close_chunk(pipeline);
	else if (pipeline->chunks)
		step(pipeline, true);
	return pipeline->chunks;
}

uint64_t pipeline_queued(const struct pipeline *pipeline)
{
	return pipeline->queued;
}

static struct pipeline *take_pipeline(struct context *context)
{
	struct pipeline *pipeline;
	struct pool_item *item;

	if (pool_get(&context->pipelines, true, &item))
		return NULL;
	if (item->object)
		return item->object;
	pipeline = item->object = calloc(1, sizeof(*pipeline));
	if (!pipeline) {
		pool_put(&context->pipelines, item);
		return NULL;
	}
	pipeline->context = pipeline->copies.context = context;
	pipeline->item = item;
	fill_queue_init(&pipeline->fills);
	return pipeline;
}

int pipeline_get(struct context *context, struct transfer *transfer, struct pipeline **out)
{
	struct context *near = transfer->near ? context_of(transfer->near) : context;
	struct device *device = context->device;
	struct pipeline *pipeline;
	struct device_scope scope;
	int err = device->ops->enter(device, &scope);

	if (err)
		return err;
	pipeline = near ? take_pipeline(context) : NULL;
	if (!pipeline) {
		device->ops->leave(&scope);
		return out_of_memory();
	}
	pipeline->scope = scope;
	pipeline->transfer = pipeline->copies.transfer = transfer;
	pipeline->fills.workers = transfer->file.remote ? &near->remote_workers : &near->workers;
	/* Start at the first batch, so that short transfers never create the other streams. */
	pipeline->copies.closed = pipeline->copies.reaped = 0;
	pipeline->poll_until = 0;
	*out = pipeline;
	return 0;
}

void pipeline_put(struct pipeline *pipeline)
{
	struct context *context = pipeline->context;

	fill_queue_stop(&pipeline->fills);
	drop_staging(pipeline);
	context->device->ops->leave(&pipeline->scope);
	pool_put(&context->pipelines, pipeline->item);
}
