#include "gpuio/route/policy.h"

/* A runtime may make a shorter copy with the CPU, which must never touch pinned page cache. */
#define MIN_FROM_CACHE (64 * KIB + 1)
/* Caching a smaller file costs more than bouncing it, unless it is read again. */
#define SMALL_FILE (8 * MIB)

/* What one thread bounces, and what the link takes, in bytes a nanosecond. */
#define THREAD_RATE 3
#define LINK_RATE   45
/* This many threads keep the link busy, and leave the owner a processor. */
#define LINK_THREADS 14
/* If those threads bounce less than this, in bytes a nanosecond, the owner also pins. */
#define MIN_UNSHARED_RATE 30
/* A shorter read ends before pinning and bouncing in parallel reach their full rate. */
#define MIN_SHARED	      (256 * MIB)
#define MIN_SHARED_PROCESSORS 4
/* The most that workers bounce between two pins, so that a late owner still gets its share. */
#define MAX_DEFERRED (2 * ROUTE_BLOCK_SIZE)

/* Up to this much work is done before another thread would wake. */
#define ONE_THREAD_COST (MIB + CALL_COST)
/* The least number of threads, even with fewer processors, since any read may block. */
#define MIN_THREADS 4
/* Threads that wait for a disk are its queue, whatever the number of processors. */
#define COLD_THREADS	  12
#define RANGES_PER_THREAD 64
/* The queue depth for a remote store: each thread has one chunk or one small file in flight. */
#define REMOTE_THREADS	     32
#define REMOTE_NAMED_THREADS 64
/* What opening and closing a file costs, in bytes. */
#define OPEN_COST (32 * KIB)

/* After a read of up to this size, much of it is still in the private caches of idle workers. */
#define MAX_BURST ROUTE_BLOCK_SIZE

/* Shorter copies waste the link. */
#define MIN_CHUNK (512 * KIB)
#define MIN_SLICE (128 * KIB)
#define MAX_SLICE MIB
/* A buffered read or write of this size keeps storage busy, and fits in the processor's cache. */
#define BUFFERED_CHUNK (2 * MIB)
/* Enough for the link while the owner sleeps; another process's copy waits behind it. */
#define IN_FLIGHT ROUTE_BLOCK_SIZE
/* The same while it pins. */
#define IN_FLIGHT_PINNING (4 * ROUTE_BLOCK_SIZE)

static uint64_t clamp(uint64_t value, uint64_t least, uint64_t most)
{
	return MAX(MIN(value, most), least);
}

/* The largest power of two from @least to @most that divides @total into at least @parts. */
static size_t part_of(uint64_t total, unsigned parts, size_t least, size_t most)
{
	while (most > least && most * parts > total)
		most /= 2;
	return most;
}

static struct decision ask(enum question question)
{
	return (struct decision){ .question = question };
}

static uint64_t cost_of(const struct facts *facts)
{
	return facts->bytes + facts->ranges * (facts->named ? CALL_COST + OPEN_COST : CALL_COST);
}

static void shape_direct(const struct facts *facts, struct decision *out)
{
	unsigned others = facts->write ? 0 : facts->others[BOUND_DISK];

	out->direct = out->waits = out->staged = true;
	out->threads = clamp(MAX(facts->bytes / MIB, facts->ranges / RANGES_PER_THREAD), 1,
			     MAX(MAX_THREADS / (others + 1), 2));
	out->bound = facts->write || out->threads == 1 ? BOUND_NONE : BOUND_DISK;
	/* A disk takes long requests best. */
	out->slice_size = part_of(cost_of(facts), out->threads, MIN_CHUNK, STAGING_SIZE);
	out->chunk_size = out->slice_size;
	out->max_queued = out->threads * out->chunk_size * 5 / 4;
}

/* FUSE sends the parts of a longer request side by side. */
static void shape_direct_in_order(struct decision *out)
{
	out->direct = out->waits = out->staged = out->in_order = true;
	out->threads = 1;
	out->chunk_size = out->slice_size = out->max_queued = MIN_CHUNK;
}

/* Buffered writes to one file take turns, so the owner writes while the GPU fetches. */
static void shape_write(const struct facts *facts, struct decision *out)
{
	out->threads = 1;
	out->bound = facts->bytes > ONE_THREAD_COST ? BOUND_PROCESSORS : BOUND_NONE;
	out->chunk_size = part_of(facts->bytes, 64, MIB, BUFFERED_CHUNK);
	out->slice_size = out->max_queued = out->chunk_size;
}

/*
 * Each thread reads its own stripe in order. Interleaved reads would wait for each other's
 * readahead.
 */
static void shape_cold(const struct facts *facts, struct decision *out)
{
	size_t least_stripe = facts->remote ? BUFFERED_CHUNK : ROUTE_BLOCK_SIZE / 2;

	out->waits = true;
	out->threads = facts->remote ? REMOTE_THREADS : COLD_THREADS;
	out->chunk_size = out->slice_size = BUFFERED_CHUNK;
	out->stripe_size = part_of(facts->bytes, out->threads, least_stripe, ROUTE_BLOCK_SIZE);
	out->max_queued = (out->threads - 1) * BUFFERED_CHUNK;
}

/* The store's own mount reads ahead, and several threads on one descriptor would defeat that. */
static void shape_sequential(struct decision *out)
{
	out->waits = true;
	out->threads = 1;
	out->chunk_size = out->slice_size = BUFFERED_CHUNK;
}

static void shape_cached(const struct facts *facts, struct decision *out)
{
	unsigned processors = MAX(facts->processors, MIN_THREADS);
	unsigned others = facts->others[BOUND_PROCESSORS];
	uint64_t cost = cost_of(facts), share;

	out->chunk_size = part_of(facts->bytes, 16, MIN_CHUNK, STAGING_SIZE);
	if (cost <= ONE_THREAD_COST) {
		out->threads = 1;
		out->slice_size = out->chunk_size = MIB;
		return;
	}
	/* Batches come in series. One processor is left to the daemon, which polls between them. */
	out->brief = facts->ranges > 1 && facts->range_size < MIN_LARGE;
	processors -= out->brief && processors > MIN_THREADS;
	out->bound = BOUND_PROCESSORS;
	/* Threads cost more than they gain where the application runs transfers side by side. */
	share = others && !out->brief ? (others + 1) * MIB : MIB / 2;
	out->threads = clamp(MIN(cost / share, howmany(processors, others + 1)), 1, MAX_THREADS);
	out->slice_size =
		part_of(cost, 8 * out->threads, MIN_SLICE, MIN(MAX_SLICE, out->chunk_size));
	out->max_queued = (uint64_t)out->threads * 3 * MAX_SLICE;
	if (facts->host)
		return;
	if (facts->bytes <= MAX_BURST) {
		out->demotes = out->threads > MIN_THREADS;
		return;
	}
	/* Memory bounds a long read, unless what is staged stays in the shared cache. */
	out->threads = MIN(out->threads, LINK_THREADS);
	out->slice_size = MIN(out->slice_size, MAX_SLICE / 2);
	out->max_queued = (uint64_t)out->threads * 2 * MAX_SLICE;
}

static struct decision bounce(const struct facts *facts, uint64_t reasons)
{
	struct decision out = {
		.route = ROUTE_BOUNCE,
		.reasons = reasons | (facts->in_page_cache == NO ? REASON(NOT_CACHED) : 0),
		.staged = !facts->host || facts->discard,
		.in_flight = IN_FLIGHT,
	};

	if (facts->sequential && !facts->write && !facts->named && facts->range_size >= MIN_LARGE &&
	    facts->in_page_cache != YES && !facts->direct)
		shape_sequential(&out);
	else if (facts->direct && facts->in_order)
		shape_direct_in_order(&out);
	else if (facts->direct && facts->in_page_cache != YES)
		shape_direct(facts, &out);
	else if (facts->write)
		shape_write(facts, &out);
	else if (facts->in_page_cache == NO || facts->leftover)
		shape_cold(facts, &out);
	else
		shape_cached(facts, &out);
	return out;
}

/* For a piece past the file's known size. Only a read can tell whether the file has grown. */
static struct decision find_end(const struct facts *facts)
{
	struct decision out = bounce(facts, 0);

	out.chunk_size = out.slice_size = MIN_CHUNK;
	out.stripe_size = SIZE_MAX;
	return out;
}

static struct decision named(const struct facts *facts)
{
	struct decision out = bounce(facts, 0);

	out.route = ROUTE_NAMED;
	out.chunk_size = clamp(facts->size, MIN_CHUNK, MAX_NAMED_SIZE);
	out.slice_size = CALL_COST;
	/* Even a cached file's open waits for the server. */
	if (facts->remote) {
		out.waits = true;
		out.brief = false;
		out.bound = BOUND_NONE;
		out.threads = MIN(facts->ranges, REMOTE_NAMED_THREADS);
		out.max_queued = MIN(out.threads * out.chunk_size, STAGING_POOL_SIZE / 4);
	}
	return out;
}

/* One sample tells a long buffered read whether to expect the disk. */
static struct decision bounce_sampled(const struct facts *facts, uint64_t reasons)
{
	uint64_t least = facts->remote ? MIN_LARGE : ROUTE_BLOCK_SIZE;

	if (!facts->in_page_cache && !facts->write && facts->range_size >= least)
		return ask(ASK_SAMPLE);
	return bounce(facts, reasons);
}

static struct decision p2p(const struct facts *facts, uint64_t reasons)
{
	if (!facts->p2p)
		return ask(ASK_P2P);
	if (facts->p2p == NO && !facts->require_p2p)
		return bounce(facts, reasons | facts->p2p_refusal);
	return (struct decision){
		.route = ROUTE_P2P,
		.reasons = reasons,
		.waits = true,
		.threads = P2P_THREADS,
		.chunk_size = P2P_CHUNK_SIZE,
		.slice_size = P2P_CHUNK_SIZE,
		.max_queued = P2P_THREADS * P2P_CHUNK_SIZE,
		.in_flight = IN_FLIGHT,
	};
}

static struct decision from_cache(enum admission admission)
{
	return (struct decision){
		.route = ROUTE_CACHED,
		.admission = admission,
		.bound = BOUND_LINK,
		.max_queued = 2 * ROUTE_BLOCK_SIZE,
		.in_flight = IN_FLIGHT,
	};
}

/* For a piece that the cache will not take, for @reasons. */
static struct decision past_cache(const struct facts *facts, uint64_t reasons)
{
	if (!facts->p2p)
		return ask(ASK_P2P);
	if (facts->p2p == NO)
		return bounce_sampled(facts, reasons | (facts->p2p_refusal & REASON(P2P_MISMATCH)));
	if (!facts->in_page_cache)
		return ask(ASK_PIECE_PAGES);
	return facts->in_page_cache == NO ? p2p(facts, REASON(NOT_CACHED)) : bounce(facts, reasons);
}

static struct decision bounce_and_admit(const struct facts *facts)
{
	struct decision out = bounce(facts, 0);

	out.admission = ADMIT_LATER;
	return out;
}

/* The owner pins, and the workers bounce as much as that leaves of the link. */
static struct decision share_with_workers(const struct facts *facts)
{
	struct decision out = bounce_and_admit(facts);

	out.demotes = true;
	if (facts->queued > out.max_queued || facts->deferred >= MAX_DEFERRED)
		out = from_cache(ADMIT_NOW);
	out.max_queued = out.in_flight = IN_FLIGHT_PINNING;
	return out;
}

/* Pinning pages does not scale with threads, and holds up every other copy of the process. */
static struct decision admit_pages(const struct facts *facts)
{
	unsigned others = facts->others[BOUND_LINK] + facts->others[BOUND_PROCESSORS];
	unsigned rate = facts->pin_rate / (others + 1);
	bool threads_suffice = facts->processors >= LINK_THREADS &&
			       facts->fill_rate * LINK_THREADS >= MIN_UNSHARED_RATE * NS_PER_US;

	/* Unpinning another block first waits for all copies. */
	if (!facts->room)
		rate /= 2;
	else if (!others && facts->dense && facts->bytes >= MIN_SHARED &&
		 facts->processors >= MIN_SHARED_PROCESSORS)
		return threads_suffice ? bounce_and_admit(facts) : share_with_workers(facts);
	if (rate < MIN(facts->processors * THREAD_RATE, LINK_RATE))
		return bounce_and_admit(facts);
	return from_cache(ADMIT_NOW);
}

static struct decision miss(const struct facts *facts)
{
	bool again = facts->asked > facts->block_size;

	if (facts->not_admitted)
		return past_cache(facts, facts->not_admitted);
	if (facts->file_size < SMALL_FILE ? !again : facts->asked < facts->block_size / 4)
		return past_cache(facts, REASON(SMALL));
	if (!facts->in_page_cache)
		return ask(ASK_BLOCK_PAGES);
	if (facts->in_page_cache == NO) {
		/* On a second read, copy the block: the page cache has failed to keep it. */
		if (facts->p2p == NO && !facts->pin_rate && again && !facts->direct)
			return from_cache(ADMIT_NOW);
		return p2p(facts, REASON(NOT_CACHED));
	}
	/* A block that is still missing on its third read shows that the engine is never idle. */
	if (facts->asked > 2 * facts->block_size)
		return from_cache(ADMIT_NOW);
	/* Making a copy takes longer than bouncing. */
	return facts->pin_rate ? admit_pages(facts) : bounce_and_admit(facts);
}

struct decision policy_decide(const struct facts *facts)
{
	bool large = facts->range_size >= MIN_LARGE;

	if (facts->named)
		return named(facts);
	if (facts->leftover)
		return bounce(facts, 0);
	if (facts->require_p2p || (facts->write && large && !facts->host))
		return p2p(facts, 0);
	if (facts->host)
		return bounce_sampled(facts, REASON(HOST_BUFFER));
	if (!large)
		return bounce(facts, REASON(SMALL));
	if (facts->past_end)
		return find_end(facts);
	if (!facts->file_size)
		return bounce_sampled(facts, facts->not_admitted);
	if (facts->size < MIN_FROM_CACHE)
		return past_cache(facts, REASON(SMALL));
	if (facts->has_cache && !facts->hit)
		return ask(ASK_CACHE);
	return facts->hit == YES ? from_cache(ADMIT_NEVER) : miss(facts);
}
