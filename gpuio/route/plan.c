/* The planner: picks a route for each part of each range. */
#include <fcntl.h>
#include <inttypes.h>

#include "gpuio/route/bounce.h"
#include "gpuio/route/catalog.h"
#include "gpuio/route/lane.h"
#include "gpuio/route/p2p.h"
#include "gpuio/route/pagecache.h"
#include "gpuio/route/pin.h"
#include "gpuio/route/stage.h"
#include "gpuio/util/cached.h"
#include "gpuio/util/thread.h"

/* Shorter ranges are packed with others by the CPU sooner than they are copied one by one. */
#define MIN_PLANNED (256 * KIB)
/* From this size, a direct write is worth a system call that lets its parts run side by side. */
#define MIN_RESERVED (8 * MIB)
/* A runtime may make a shorter copy with the CPU, which must never touch a window. */
#define MIN_WINDOWED (64 * KIB + 1)
/* What one thread bounces, and what the link takes, in bytes a nanosecond. */
#define THREAD_RATE 3
#define LINK_RATE   45
/* A shorter read is over before pinning and its assistants have got into their stride. */
#define MIN_ASSISTED		(256 * MIB)
#define MIN_ASSISTED_PROCESSORS 4

/* Transfers in progress that may use windows. */
static atomic_uint readers;

struct plan {
	struct transfer *transfer;
	struct stat st; /* zero unless it was needed */
	bool long_and_dense;
	struct window_file *file; /* NULL if no window may be used, */
	uint64_t windowless;	  /* for these reasons */
	bool kernel_refuses;	  /* to tell this process what is cached */
	bool sampled;
	struct pagecache *pagecache; /* made on first use */
	struct bounce bounce;
	struct p2p p2p;
};

static bool is_cached(struct plan *plan, uint64_t offset, uint64_t size)
{
	const struct route_file *file = &plan->transfer->file;
	int cached = -EPERM;

	if (file->fd < 0)
		return false;
	if (!plan->kernel_refuses)
		cached = cached_query(file->fd, offset, size);
	plan->kernel_refuses = cached < 0;
	if (cached < 0 && file->ask_cached)
		cached = file->ask_cached(plan->transfer->control, offset, size);
	return cached < 0 ? cached_probe(file->fd, offset, size) : cached;
}

static void plan_uncached(struct plan *plan, struct span span)
{
	transfer_explain(plan->transfer, REASON(NOT_CACHED));
	p2p_add(&plan->p2p, span);
}

/* One sample tells the bounce route whether to expect the disk. */
static void plan_bounced(struct plan *plan, struct span span, uint64_t reasons)
{
	if (span.size >= WINDOW_SIZE && !plan->sampled && !transfer_writes(plan->transfer)) {
		plan->sampled = true;
		if (!is_cached(plan, span_offset(&span) + span.size / 2, MIB))
			reasons |= REASON(NOT_CACHED);
	}
	bounce_add(&plan->bounce, span, reasons);
}

/* A span within one window, which it cannot use. */
static void plan_unpinned(struct plan *plan, struct span span, uint64_t reasons)
{
	if (p2p_usable(&plan->p2p) && !is_cached(plan, span_offset(&span), span.size))
		plan_uncached(plan, span);
	else
		plan_bounced(plan, span, reasons | (plan->p2p.refusal & REASON(P2P_MISMATCH)));
}

static uint64_t open_pagecache(struct plan *plan)
{
	if (!plan->pagecache && pagecache_create(&plan->bounce, &plan->pagecache))
		return REASON(PIN_FAILED);
	/* The disk works while the cached part is copied. */
	bounce_start(&plan->bounce);
	return 0;
}

enum pinning {
	PIN_NOW,
	PIN_ASSISTED, /* now, while threads fill what that leaves of the link */
	PIN_LATER,    /* a team of threads makes this read */
};

static bool suits_assistants(const struct plan *plan)
{
	return plan->long_and_dense && processor_count() >= MIN_ASSISTED_PROCESSORS && readers == 1;
}

/* Pinning does not scale with threads, and holds up every other copy of the process. */
static enum pinning choose_pinning(const struct plan *plan, enum window_demand demand)
{
	unsigned team_rate = MIN(processor_count() * THREAD_RATE, LINK_RATE);
	unsigned rate = pin_rate() / MAX(readers, 1);

	if (demand == DEMAND_STEADY)
		return PIN_NOW;
	/* Unpinning another window first waits for all copies. */
	if (!window_room_to_spare())
		rate /= 2;
	else if (suits_assistants(plan))
		return PIN_ASSISTED;
	return rate < team_rate ? PIN_LATER : PIN_NOW;
}

/* A cached span whose window is worth pinning. Returns 0, or the reasons why it was not taken. */
static uint64_t plan_pinnable(struct plan *plan, struct span span, enum pinning pinning)
{
	uint64_t reasons = pinning == PIN_LATER ? 0 : open_pagecache(plan);

	if (reasons)
		return reasons;
	if (pinning == PIN_LATER) {
		bounce_add(&plan->bounce, span, 0);
		bounce_start(&plan->bounce);
	} else if (pinning == PIN_NOW || !pagecache_delegate(plan->pagecache, span)) {
		return pagecache_pin_and_copy(plan->pagecache, plan->file, span);
	}
	transfer_explain(plan->transfer, REASON(PIN_DEFERRED));
	window_defer(plan->file, span_offset(&span), transfer_device(plan->transfer));
	return 0;
}

static void plan_window(struct plan *plan, struct span span)
{
	uint64_t start = align_down(span_offset(&span), WINDOW_SIZE), reasons;
	enum window_demand demand = DEMAND_SLIGHT;
	struct window *window =
		plan->file ? window_find(plan->file, start, span.size, &demand) : NULL;

	if (window) {
		reasons = open_pagecache(plan);
		if (reasons)
			window_put(window);
		else
			pagecache_copy(plan->pagecache, window, span);
	} else if (plan->windowless || demand == DEMAND_SLIGHT) {
		plan_unpinned(plan, span, plan->windowless ?: REASON(SMALL));
		return;
	} else if (!is_cached(plan, start, MIN(WINDOW_SIZE, plan->st.st_size - start))) {
		plan_uncached(plan, span);
		return;
	} else {
		reasons = plan_pinnable(plan, span, choose_pinning(plan, demand));
	}
	if (reasons) {
		plan->windowless = reasons;
		bounce_add(&plan->bounce, span, reasons);
	}
}

static void plan_read(struct plan *plan, struct span rest)
{
	uint64_t end = S_ISREG(plan->st.st_mode) ? plan->st.st_size : 0;
	struct span known = span_take(&rest, end - MIN(end, span_offset(&rest)));

	while (known.size && transfer_wants(plan->transfer, &known)) {
		struct span span =
			span_take(&known, WINDOW_SIZE - span_offset(&known) % WINDOW_SIZE);

		if (span.size >= MIN_WINDOWED)
			plan_window(plan, span);
		else
			plan_unpinned(plan, span, REASON(SMALL));
	}
	/* Only a read can tell where the file ends now. */
	if (end)
		bounce_add(&plan->bounce, rest, 0);
	else
		plan_bounced(plan, rest,
			     plan->transfer->flags & TRANSFER_PAGECACHE ? 0 : REASON(LOCAL));
}

/*
 * Direct writes that allocate or extend would run one at a time, so this does both beforehand,
 * unless the write is bound to be refused. Failing costs only speed.
 */
static void reserve(struct plan *plan, struct range *range)
{
	struct transfer *transfer = plan->transfer;

	if (!transfer->file.direct || range->done < MIN_RESERVED)
		return;
	if (transfer->flags & TRANSFER_REQUIRE_P2P && !p2p_usable(&plan->p2p))
		return;
	fallocate(transfer->file.direct_fd, 0, range->offset, range->done);
}

/* Cuts a write where the caller's limit would stop it, and readies the file for it. */
static void prepare_write(struct plan *plan, struct range *range)
{
	const struct route_file *file = &plan->transfer->file;
	uint64_t room = file->write_limit - MIN(file->write_limit, range->offset);

	if (range->size > room)
		transfer_cut(plan->transfer, range, room,
			     fail(-EFBIG,
				  "the write passes the file size limit of %" PRIu64
				  " bytes; raise it with `ulimit -f`",
				  file->write_limit));
	reserve(plan, range);
}

static void plan_range(struct plan *plan, struct range *range)
{
	struct transfer *transfer = plan->transfer;
	struct span span = { range, 0, range->done };
	bool host = transfer_on_host(transfer), large = span.size >= MIN_PLANNED;

	if (transfer->flags & TRANSFER_REQUIRE_P2P || (transfer_writes(transfer) && large && !host))
		p2p_add(&plan->p2p, span);
	else if (host)
		plan_bounced(plan, span, REASON(HOST_BUFFER));
	else if (large)
		plan_read(plan, span);
	else
		bounce_add(&plan->bounce, span, REASON(SMALL));
}

/* Small reads go without the system call. */
static bool needs_stat(const struct transfer *transfer)
{
	bool planned = transfer->flags & (TRANSFER_PAGECACHE | TRANSFER_P2P);

	if (transfer_writes(transfer) ||
	    !(transfer_on_host(transfer) ? transfer->file.direct : planned))
		return false;
	for (size_t i = 0; i < transfer->count; i++)
		if (transfer->ranges[i].size >= MIN_PLANNED)
			return true;
	return false;
}

/* A sparse read would pin much that it does not copy. */
static bool is_long_and_dense(const struct transfer *transfer, uint64_t file_size)
{
	uint64_t bytes = 0, first = file_size, last = 0;

	for (size_t i = 0; i < transfer->count; i++) {
		const struct range *range = &transfer->ranges[i];
		uint64_t end = MIN(range->offset + range->size, file_size);

		bytes += end - MIN(end, range->offset);
		first = MIN(first, range->offset);
		last = MAX(last, end);
	}
	return bytes >= MIN_ASSISTED && bytes >= (last - first) / 4 * 3;
}

static void plan_begin(struct plan *plan)
{
	struct transfer *transfer = plan->transfer;
	const struct route_file *file = &transfer->file;

	if (needs_stat(transfer) && fstat(file->fd >= 0 ? file->fd : file->direct_fd, &plan->st))
		plan->st = (struct stat){ 0 };
	plan->windowless = REASON(LOCAL);
	if (transfer->flags & TRANSFER_PAGECACHE && S_ISREG(plan->st.st_mode) &&
	    !transfer_on_host(transfer))
		plan->windowless = catalog_get(file, &plan->st,
					       transfer_device(transfer)->ops->kind, &plan->file);
	plan->long_and_dense = plan->file && is_long_and_dense(transfer, plan->st.st_size);
	readers += plan->file != NULL;
	bounce_init(&plan->bounce, transfer, plan->st.st_size);
	p2p_init(&plan->p2p, transfer, &plan->bounce);
}

static void plan_finish(struct plan *plan)
{
	if (plan->pagecache) {
		bounce_start(&plan->bounce);
		pagecache_finish(plan->pagecache);
	}
	if (plan->file)
		window_file_put(plan->file);
	p2p_complete(&plan->p2p);
	bounce_finish(&plan->bounce);
	readers -= plan->file != NULL;
}

int route_transfer(struct transfer *transfer)
{
	struct plan plan = { .transfer = transfer };

	transfer_begin(transfer);
	plan_begin(&plan);
	for (size_t i = 0; i < transfer->count; i++) {
		if (transfer_writes(transfer))
			prepare_write(&plan, &transfer->ranges[i]);
		plan_range(&plan, &transfer->ranges[i]);
	}
	plan_finish(&plan);
	return transfer_end(transfer);
}

void route_forget(void)
{
	crew_forget();
	lane_forget();
	stage_forget();
	p2p_forget();
}
