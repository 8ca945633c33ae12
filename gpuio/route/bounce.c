#include "gpuio/route/bounce.h"

#include "gpuio/route/mover.h"

#define MIN_HELPING (256 * KIB)
/* Buffered writes to one file take turns: one thread writes while the other fetches. */
#define BUFFERED_WRITERS 2
/* Threads that wait for a disk are its queue, whatever the number of processors. */
#define DIRECT_TEAM CREW_DISK_QUEUE
#define COLD_TEAM   12
/* A shorter read is over before it could crowd others out. */
#define MIN_LONG (32 * MIB)
/* Readahead follows each thread through a stripe. Interleaved, they would trip over its pages. */
#define MIN_STRIPE (16 * MIB)
#define MAX_STRIPE (128 * MIB)

static uint64_t add(struct bounce *bounce, struct mover *mover, struct span *span, uint64_t helping)
{
	return mover_add(mover, &bounce->backlog.transfer->file, bounce->file_end, span, helping);
}

/* Fills the mover's slot from the backlog, or reserves a stripe. False if nothing was left. */
static bool claim(struct bounce *bounce, struct mover *mover, struct span *stripe)
{
	struct backlog *backlog = &bounce->backlog;
	uint64_t helping = bounce->helping, cost = 0;
	struct span *span;

	pthread_mutex_lock(&backlog->lock);
	while (cost < helping && (span = backlog_peek(backlog))) {
		uint64_t taken;

		if (bounce->stripe && span->size > helping) {
			*stripe = span_take(span, bounce->stripe);
			taken = stripe->size;
		} else if (!(taken = add(bounce, mover, span, helping))) {
			break;
		}
		backlog->bytes -= taken;
		/* A long span goes on in the next helping, which then starts on a boundary. */
		cost += span->size ? helping : taken + MOVER_CALL_COST;
	}
	pthread_mutex_unlock(&backlog->lock);
	return cost;
}

/* Works until nothing is left or someone else needs the stage. */
static void work_with(struct bounce *bounce, struct mover *mover, struct span *stripe)
{
	while (stripe->size || claim(bounce, mover, stripe)) {
		if (stripe->size && transfer_wants(bounce->backlog.transfer, stripe))
			add(bounce, mover, stripe, STAGE_SLOT_SIZE);
		else
			stripe->size = 0;
		mover_flush(mover);
		if ((!stripe->size && !bounce->backlog.bytes) || stage_wanted())
			break;
		mover_next_slot(mover);
	}
}

static int work(struct bounce *bounce, bool wait)
{
	struct transfer *transfer = bounce->backlog.transfer;
	struct span stripe = { 0 };
	struct mover *mover;
	int err;

	while (!(err = mover_begin(transfer, wait || stripe.size, &mover))) {
		work_with(bounce, mover, &stripe);
		mover_end(mover);
		if (!stripe.size)
			return 0;
	}
	if (stripe.size)
		transfer_cut(transfer, stripe.range, stripe.start, err);
	return err;
}

static void help(struct crew_task *task)
{
	struct bounce *bounce = container_of(task, struct bounce, backlog.task);

	if (bounce->backlog.bytes)
		work(bounce, false);
}

void bounce_init(struct bounce *bounce, struct transfer *transfer, uint64_t file_end)
{
	backlog_init(&bounce->backlog, transfer, help);
	bounce->file_end = file_end;
	bounce->helping = STAGE_SLOT_SIZE;
	bounce->stripe = 0;
}

void bounce_add(struct bounce *bounce, struct span span, uint64_t reasons)
{
	if (!span.size)
		return;
	transfer_explain(bounce->backlog.transfer, reasons);
	backlog_add(&bounce->backlog, span);
}

/* Equal stripes, the same number for each member. */
static uint64_t stripe_for(uint64_t bytes, unsigned team)
{
	uint64_t turns = bytes / (team * MAX_STRIPE) + 1;

	return MAX(align_up(bytes / (team * turns) + 1, STAGE_SLOT_SIZE), MIN_STRIPE);
}

/* Sizes the team for the backlog, and the helpings so that each member gets one. */
void bounce_start(struct bounce *bounce)
{
	struct backlog *backlog = &bounce->backlog;
	const struct transfer *transfer = backlog->transfer;
	uint64_t bytes, cost, helping = mover_slot_size(transfer);
	enum crew_need need = CREW_NOTHING;
	size_t spans;
	unsigned team;

	if (!backlog->bytes)
		return;
	pthread_mutex_lock(&backlog->lock);
	bytes = backlog->bytes;
	spans = backlog->tail - backlog->head;
	pthread_mutex_unlock(&backlog->lock);

	cost = bytes + spans * MOVER_CALL_COST;
	team = mover_team_size(cost);
	if (transfer->file.direct) {
		/* One ring's worth of short ranges keeps a thread's share of the disk busy. */
		team = MIN(MAX(bytes / MIB, spans / FILEIO_MAX_EXTENTS) ?: 1, DIRECT_TEAM);
		need = transfer_writes(transfer) ? CREW_NOTHING : CREW_DISK;
	} else if (transfer_writes(transfer)) {
		team = MIN(team, BUFFERED_WRITERS);
	} else if (transfer_reasons(transfer) & REASON(NOT_CACHED)) {
		team = MAX(team, MIN(bytes / MIN_STRIPE, COLD_TEAM));
		bounce->stripe = stripe_for(bytes, team);
	} else {
		need = CREW_PROCESSOR;
	}
	while (team > 1 && helping > MIN_HELPING && helping * team > cost)
		helping /= 2;
	bounce->helping = helping;
	crew_recruit_for(&backlog->task, team - 1, bytes >= MIN_LONG ? need : CREW_NOTHING);
}

void bounce_finish(struct bounce *bounce)
{
	struct backlog *backlog = &bounce->backlog;

	while (backlog->bytes) {
		int err;

		bounce_start(bounce);
		err = work(bounce, true);
		if (err)
			backlog_fail(backlog, err);
	}
	backlog_destroy(backlog);
}
