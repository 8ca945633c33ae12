/*
 * The planner. It cuts each range at the blocks of its file, gathers the facts that the policy
 * asks for, and hands each piece to the pipeline with the policy's decision.
 */
#include <fcntl.h>
#include <unistd.h>

#include "gpuio/route/named.h"
#include "gpuio/route/p2p.h"
#include "gpuio/route/pipeline.h"
#include "gpuio/util/storage_wait.h"
#include "gpuio/util/thread.h"

/* From this size, a direct write is worth a system call that lets its parts run side by side. */
#define MIN_RESERVED (8 * MIB)

/* The transfers of this process, by what bounds them. BOUND_NONE is not counted. */
static atomic_uint running[BOUNDS];

struct plan {
	struct transfer *transfer;
	struct pipeline *pipeline;
	enum bound bound;

	/* These describe the file that is being planned. */
	struct source *source;
	struct facts facts; /* those that hold for all its pieces */
	enum answer sample;

	/* Most batches have short ranges of one size, which get one decision. */
	uint64_t repeated_size;
	struct decision repeated;
};

static void set_bound(struct plan *plan, enum bound bound)
{
	if (bound == plan->bound)
		return;
	if (plan->bound)
		running[plan->bound]--;
	if (bound)
		running[bound]++;
	plan->bound = bound;
}

static enum answer ask_pages(struct source *source, uint64_t offset, uint64_t size)
{
	return STORAGE_WAIT(source_in_page_cache(source, offset, size)) ? YES : NO;
}

static struct decision decide(struct plan *plan, const struct span *piece, struct facts *facts)
{
	uint64_t block = align_down(span_offset(piece), ROUTE_BLOCK_SIZE);
	struct source *source = plan->source;
	const struct range *range = piece->range;

	for (int bound = BOUND_NONE + 1; bound < BOUNDS; bound++)
		facts->others[bound] = running[bound] - (bound == (int)plan->bound);
	facts->fill_rate = source->context->fill_rate;
	facts->queued = pipeline_queued(plan->pipeline);
	facts->size = piece->size;
	facts->range_size = range->size;
	facts->block_size = MIN(ROUTE_BLOCK_SIZE, source->size - MIN(source->size, block));
	facts->past_end = source->size && span_offset(piece) >= source->size;
	for (;;) {
		struct decision decision = policy_decide(facts);

		switch (decision.question) {
		case ASK_NOTHING:
			set_bound(plan, decision.bound);
			return decision;
		case ASK_CACHE:
			source->block = plan->transfer->cache->find(
				source->reader, span_offset(piece), piece->size, &facts->asked,
				&facts->room, &facts->pin_rate);
			facts->hit = source->block ? YES : NO;
			break;
		case ASK_BLOCK_PAGES:
			facts->in_page_cache = ask_pages(source, block, facts->block_size);
			break;
		case ASK_PIECE_PAGES:
			facts->in_page_cache = ask_pages(source, span_offset(piece), piece->size);
			break;
		case ASK_SAMPLE:
			if (!plan->sample)
				plan->sample =
					ask_pages(source, span_offset(piece) + piece->size / 2,
						  MIN(MIB, (piece->size + 1) / 2));
			facts->in_page_cache = plan->sample;
			break;
		case ASK_P2P:
			facts->p2p_refusal = p2p_refusal(source);
			facts->p2p = facts->p2p_refusal ? NO : YES;
		}
	}
}

/* Has the cache load the piece's block, and hold it for the source. Returns 0, or reasons. */
static uint64_t admit(struct plan *plan, const struct span *piece)
{
	const struct route_cache *cache = plan->transfer->cache;
	struct source *source = plan->source;
	int err = cache->load(source->reader, span_offset(piece), &source->block);

	if (err == -ENOSPC) {
		/* The budget may be spent on this transfer's own chunks. */
		pipeline_drain(plan->pipeline);
		err = cache->load(source->reader, span_offset(piece), &source->block);
	}
	plan->facts.deferred = 0;
	return route_cache_reasons(err);
}

static void admit_later(struct plan *plan, const struct span *piece)
{
	int err = plan->transfer->cache->defer(plan->source->reader, span_offset(piece));

	plan->facts.deferred += piece->size;
	transfer_explain(plan->transfer, route_cache_reasons(err) ?: REASON(PIN_DEFERRED));
	if (err && err != -ENOSPC)
		plan->facts.not_admitted = route_cache_reasons(err);
}

static void plan_piece(struct plan *plan, struct span piece)
{
	struct source *source = plan->source;
	struct facts facts = plan->facts;
	struct decision decision = decide(plan, &piece, &facts);

	if (decision.admission == ADMIT_NOW && (facts.not_admitted = admit(plan, &piece))) {
		plan->facts.not_admitted = facts.not_admitted;
		decision = decide(plan, &piece, &facts);
	}
	transfer_explain(plan->transfer, decision.reasons);
	pipeline_add(plan->pipeline, source, &decision, piece);
	if (source->block)
		plan->transfer->cache->put(source->block);
	source->block = NULL;
	if (decision.admission == ADMIT_LATER)
		admit_later(plan, &piece);
	if (piece.range->size < MIN_LARGE && piece.size == piece.range->size && !facts.p2p) {
		plan->repeated_size = piece.size;
		plan->repeated = decision;
	}
}

/* Bounces the spans that routes have handed back. False if there were none. */
static bool plan_leftovers(struct plan *plan)
{
	struct leftover leftover;
	bool any = false;

	for (; source_take_leftover(plan->transfer, &leftover); any = true) {
		struct facts facts = plan->facts;
		struct decision decision;

		facts.leftover = true;
		decision = policy_decide(&facts);
		pipeline_add(plan->pipeline, leftover.source, &decision, leftover.span);
		source_put(leftover.source);
	}
	return any;
}

static void finish(struct plan *plan)
{
	bool busy;

	do
		busy = pipeline_drain_step(plan->pipeline);
	while (plan_leftovers(plan) || busy);
}

/* Cuts a write where the caller's limit would stop it, and readies the file for it. */
static void prepare_write(struct plan *plan, struct range *range)
{
	struct source *source = plan->source;
	const struct route_file *file = &source->file;
	uint64_t room = file->write_limit - MIN(file->write_limit, range->offset);

	if (range->size > room)
		transfer_cut(source->transfer, range, room,
			     file_too_large("write", file->write_limit));
	/*
	 * Direct writes that allocate or extend run one at a time, so do both beforehand, unless
	 * the write is sure to be refused. A failure costs only speed. A store that supports
	 * fallocate() takes writes in any order.
	 */
	if (file->direct && range->done >= MIN_RESERVED &&
	    !(source->transfer->flags & TRANSFER_REQUIRE_P2P && p2p_refusal(source)) &&
	    !STORAGE_WAIT(fallocate(file->direct_fd, 0, range->offset, range->done)))
		plan->facts.in_order = false;
}

/* A piece ends with its block, and with the file. A short or named range is one piece. */
static uint64_t piece_size(const struct plan *plan, const struct span *rest)
{
	uint64_t offset = span_offset(rest), end = align_up(offset + 1, ROUTE_BLOCK_SIZE);
	uint64_t file_size = plan->source->size;

	if (plan->facts.named || rest->range->size < MIN_LARGE ||
	    (file_size && offset >= file_size))
		return rest->size;
	return (file_size ? MIN(end, file_size) : end) - offset;
}

static void plan_range(struct plan *plan, struct range *range)
{
	struct span rest = { range, 0, 0 };

	if (transfer_writes(plan->transfer))
		prepare_write(plan, range);
	rest.size = __atomic_load_n(&range->done, __ATOMIC_RELAXED);
	if (rest.size && rest.size == plan->repeated_size &&
	    transfer_wants(plan->transfer, &rest)) {
		pipeline_add(plan->pipeline, plan->source, &plan->repeated, rest);
		return;
	}
	/* An empty range asks for its file's size. */
	if (!range->size && plan->facts.named)
		plan_piece(plan, rest);
	while (rest.size && transfer_wants(plan->transfer, &rest)) {
		plan_piece(plan, span_take(&rest, piece_size(plan, &rest)));
		plan_leftovers(plan);
	}
}

static void measure(struct facts *facts, const struct range *ranges, size_t count)
{
	uint64_t limit = facts->file_size ?: UINT64_MAX, first = limit, last = 0;

	for (const struct range *range = ranges; range < ranges + count; range++) {
		uint64_t end = MIN(range->offset + range->size, limit);

		facts->bytes += MIN(end - MIN(end, range->offset),
				    facts->named ? MAX_NAMED_SIZE : UINT64_MAX);
		first = MIN(first, range->offset);
		last = MAX(last, end);
	}
	facts->ranges = count;
	facts->dense = facts->bytes >= (last - MIN(first, last)) / 4 * 3;
}

/* Plans @ranges of one file. @st is NULL if the file's size is not known. */
static void plan_source(struct plan *plan, struct source *source, const struct stat *st,
			struct range *ranges, size_t count)
{
	struct transfer *transfer = plan->transfer;
	struct facts *facts = &plan->facts;

	source->size = st && S_ISREG(st->st_mode) ? st->st_size : 0;
	plan->source = source;
	plan->sample = UNKNOWN;
	plan->repeated_size = 0;
	*facts = (struct facts){
		.processors = processor_count(),
		.write = transfer_writes(transfer),
		.direct = source->file.direct,
		.remote = source->file.remote,
		.sequential = source->file.sequential,
		.in_order = source->file.in_order,
		.host = transfer_on_host(transfer),
		.discard = transfer->flags & TRANSFER_DISCARD,
		.named = transfer->flags & TRANSFER_NAMED && !st,
		.require_p2p = transfer->flags & TRANSFER_REQUIRE_P2P,
		.file_size = source->size,
		.not_admitted = transfer->cache ? 0 : REASON(LOCAL),
	};
	if (transfer->cache && source->size && !facts->host)
		facts->not_admitted = route_cache_reasons(
			transfer->cache->open(transfer->control, &source->file, st,
					      source->context->device, &source->reader));
	facts->has_cache = source->reader;
	measure(facts, ranges, count);
	for (size_t i = 0; i < count; i++)
		plan_range(plan, &ranges[i]);
}

static void plan_large_files(struct plan *plan, struct source *directory)
{
	struct transfer *transfer = plan->transfer;

	for (size_t i = 0; i < transfer->count; i++) {
		struct range *range = &transfer->ranges[i];
		struct source *source;
		struct stat st;

		if (named_is_large(range) &&
		    (source = STORAGE_WAIT(named_open(directory, range, &st)))) {
			plan_source(plan, source, &st, range, 1);
			source_put(source);
		}
	}
	finish(plan);
}

/* The file's size matters only to large reads that use the cache, P2P or direct I/O in place. */
static bool needs_stat(const struct transfer *transfer)
{
	bool planned = transfer->cache || transfer->flags & TRANSFER_P2P;

	if (transfer->flags & (TRANSFER_WRITE | TRANSFER_NAMED | TRANSFER_REQUIRE_P2P) ||
	    !(transfer_on_host(transfer) ? transfer->file.direct : planned))
		return false;
	for (size_t i = 0; i < transfer->count; i++)
		if (transfer->ranges[i].size >= MIN_LARGE)
			return true;
	return false;
}

static void plan_transfer(struct transfer *transfer, struct context *context,
			  struct pipeline *pipeline)
{
	struct plan plan = { transfer, pipeline, .bound = BOUND_NONE };
	struct source source = { transfer, context, transfer->file, .holds = 1 };
	int fd = source.file.fd >= 0 ? source.file.fd : source.file.direct_fd;
	struct stat st;
	bool sized = needs_stat(transfer) && !STORAGE_WAIT(fstat(fd, &st));

	/* Direct and buffered writes of neighbouring bytes must not meet in one page. */
	if (transfer_writes(transfer))
		source.file.align.file = MAX(source.file.align.file, (uint32_t)getpagesize());
	plan_source(&plan, &source, sized ? &st : NULL, transfer->ranges, transfer->count);
	finish(&plan);
	if (transfer->flags & TRANSFER_NAMED)
		plan_large_files(&plan, &source);
	source_put(&source);
	set_bound(&plan, BOUND_NONE);
}

int route_transfer(struct transfer *transfer)
{
	struct context *context = context_of(transfer_device(transfer));
	struct pipeline *pipeline;
	int err = context ? pipeline_get(context, transfer, &pipeline) : out_of_memory();

	transfer_begin(transfer);
	if (err) {
		transfer_abort(transfer, err);
	} else {
		plan_transfer(transfer, context, pipeline);
		pipeline_put(pipeline);
	}
	return transfer_end(transfer);
}
