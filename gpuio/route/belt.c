#include "gpuio/route/belt.h"

#include <stdlib.h>
#include <string.h>

#include "gpuio/route/crew.h"
#include "gpuio/util/thread.h"
#include "gpuio/util/wait.h"

#define TRAY_PIECES 64
/* How the owner waits for the team or the link, once there is nothing left for it to fill. */
#define POLL_NS NS_PER_MS
#define NAP_NS	(100 * NS_PER_US)

/* A stretch of a stage. */
struct tray {
	struct stage *stage;
	size_t used;
	atomic_uint count, filled;
	struct piece pieces[TRAY_PIECES];
};

struct belt {
	struct belt_job job;
	struct crew_task task;
	struct stage *stage; /* from which trays are being cut, or NULL */
	size_t stage_used;
	size_t laid, sent;     /* trays so far; the last may take more until it is offered */
	atomic_size_t offered; /* to the team */
	atomic_size_t cursor;  /* the next piece to fill, in steps of TRAY_PIECES a tray */
	struct tray trays[BELT_TRAYS];
};

static struct tray *tray_of(struct belt *belt, size_t number)
{
	return &belt->trays[number % BELT_TRAYS];
}

/* False if no piece was waiting. */
static bool fill_one(struct belt *belt)
{
	size_t at = belt->cursor, next;
	struct piece *piece;
	struct tray *tray;

	do {
		if (at / TRAY_PIECES == belt->offered)
			return false;
		tray = tray_of(belt, at / TRAY_PIECES);
		next = at % TRAY_PIECES + 1 < tray->count ? at + 1 : align_up(at + 1, TRAY_PIECES);
	} while (!atomic_compare_exchange_weak(&belt->cursor, &at, next));

	piece = &tray->pieces[at % TRAY_PIECES];
	if (!transfer_wants(belt->job.transfer, &piece->span))
		piece->span.size = 0;
	else if (belt->job.fill(belt->job.arg, piece))
		transfer_count(belt->job.transfer, GPUIOFS_ROUTE_BOUNCE, piece->span.size);
	else
		piece->staged = NULL;
	tray->filled++;
	return true;
}

static void help(struct crew_task *task)
{
	while (fill_one(container_of(task, struct belt, task)))
		;
}

int belt_create(const struct belt_job *job, struct belt **out)
{
	struct belt *belt = malloc(sizeof(*belt));

	if (!belt)
		return out_of_memory();
	memset(belt, 0, offsetof(struct belt, trays));
	belt->job = *job;
	belt->task = (struct crew_task){ .help = help, .brief = job->brief };
	*out = belt;
	return 0;
}

void belt_start(struct belt *belt)
{
	if (belt->offered == belt->laid)
		return;
	belt->offered = belt->laid;
	crew_recruit(&belt->task, belt->job.helpers);
}

unsigned belt_send(struct belt *belt)
{
	for (; belt->sent != belt->offered; belt->sent++) {
		struct tray *tray = tray_of(belt, belt->sent);

		if (!flights_have_room(belt->job.flights) || tray->filled != tray->count)
			break;
		for (unsigned i = 0; i < tray->count; i++)
			if (!tray->pieces[i].staged)
				belt->job.leave(belt->job.arg, tray->pieces[i].span);
		flights_send_stage(belt->job.flights, tray->stage, tray->pieces, tray->count);
	}
	return belt->laid - belt->sent;
}

static void work_until(struct belt *belt, unsigned trays_left)
{
	uint64_t poll_until = now_ns() + POLL_NS;

	belt_start(belt);
	while (belt_send(belt) > trays_left) {
		if (fill_one(belt))
			poll_until = now_ns() + POLL_NS;
		else if (!keep_polling(poll_until))
			sleep_ns(NAP_NS);
	}
}

static void drop_stage(struct belt *belt)
{
	if (belt->stage)
		stage_put(belt->stage);
	belt->stage = NULL;
}

/* The tray for the next @size bytes of belt->stage. NULL if the pool has no stage to spare. */
static struct tray *tray_for(struct belt *belt, uint64_t size)
{
	struct tray *tray = tray_of(belt, belt->laid - 1);

	if (belt->stage && belt->laid != belt->offered && tray->count < TRAY_PIECES &&
	    tray->used + size <= belt->job.tray_size)
		return tray;
	if (belt->laid - belt->sent == BELT_TRAYS)
		work_until(belt, BELT_TRAYS / 2);
	if (belt->stage_used + belt->job.tray_size > STAGE_SIZE)
		drop_stage(belt);
	if (!belt->stage) {
		if (stage_get(transfer_device(belt->job.transfer), false, &belt->stage))
			return NULL;
		belt->stage_used = 0;
	}
	tray = tray_of(belt, belt->laid++);
	tray->stage = stage_hold(belt->stage);
	tray->used = 0;
	tray->count = 0;
	tray->filled = 0;
	return tray;
}

bool belt_add(struct belt *belt, struct span span)
{
	bool any = false;
	struct tray *tray;

	while (span.size && (tray = tray_for(belt, MIN(span.size, belt->job.tray_size)))) {
		struct span part = span_take(&span, belt->job.tray_size);

		tray->pieces[tray->count++] =
			(struct piece){ part, belt->stage->memory + belt->stage_used };
		tray->used += part.size;
		belt->stage_used += part.size;
		any = true;
	}
	if (any && span.size)
		belt->job.leave(belt->job.arg, span);
	return any;
}

void belt_finish(struct belt *belt)
{
	drop_stage(belt);
	work_until(belt, 0);
	/* In this order, the helpers have left by the time that they are dismissed. */
	flights_drain(belt->job.flights);
	crew_dismiss(&belt->task);
	free(belt);
}
