#include "gpuio/route/mover.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "gpuio/util/thread.h"

/* Shorter direct transfers on host memory go through the slot, where a ring can queue them. */
#define MIN_DIRECT_IN_PLACE (128 * KIB)
/* Waking a thread pays for this much work. */
#define COST_PER_THREAD (512 * KIB)
/* More add CPU time but no speed on a PCIe 5 link. */
#define MAX_TEAM    16
#define MIN_TEAM    4
#define SLOT_NAP_NS (50 * NS_PER_US)

unsigned mover_team_size(uint64_t cost)
{
	unsigned most = MIN(MAX(processor_count(), MIN_TEAM), MAX_TEAM);

	return MIN(MAX(cost / COST_PER_THREAD, 1), most);
}

int mover_begin(struct transfer *transfer, bool wait, struct mover **out)
{
	struct mover *mover = malloc(sizeof(*mover));
	int err;

	if (!mover)
		return out_of_memory();
	memset(mover, 0, offsetof(struct mover, pieces));
	mover->transfer = transfer;
	mover->slot_size = mover_slot_size(transfer);
	err = lane_get(transfer_device(transfer), &mover->lane);
	if (err)
		goto free_mover;
	err = stage_get(transfer_device(transfer), wait, &mover->stage);
	if (err)
		goto put_lane;
	*out = mover;
	return 0;

put_lane:
	lane_put(mover->lane);
free_mover:
	free(mover);
	return err;
}

void mover_end(struct mover *mover)
{
	/* At most two slots are under way, which is over sooner than a sleeper would wake. */
	int err = mover->lane->ops->stream_wait(mover->lane->stream);

	if (err)
		transfer_abort(mover->transfer, err);
	stage_put(mover->stage);
	lane_put(mover->lane);
	free(mover);
}

void mover_next_slot(struct mover *mover)
{
	struct lane *lane = mover->lane;
	int err;

	if (!mover->copying)
		return;
	mover->copying = false;
	err = lane->ops->event_record(lane->events[mover->slot], lane->stream);
	mover->slot_busy[mover->slot] = !err;
	mover->slot = (mover->slot + 1) % (STAGE_SIZE / mover->slot_size);
	while (!err && mover->slot_busy[mover->slot] &&
	       !(err = lane->ops->event_done(lane->events[mover->slot])))
		sleep_ns(SLOT_NAP_NS);
	if (err < 0)
		transfer_abort(mover->transfer, err);
}

/* Appends a piece, whose I/O joins the previous one's if it continues it. */
static void append(struct mover *mover, struct span span, struct extent io, char *staged)
{
	struct extent *last = mover->extent_count ? &mover->extents[mover->extent_count - 1] : NULL;

	if (last && last->fd == io.fd && last->block == io.block && last->blocking == io.blocking &&
	    last->offset + last->size == io.offset && last->buffer + last->size == io.buffer) {
		last->size += io.size;
	} else {
		last = &mover->extents[mover->extent_count++];
		*last = io;
	}
	mover->covers[mover->piece_count] = last;
	mover->pieces[mover->piece_count++] = (struct piece){ span, staged };
}

static uint64_t add_in_place(struct mover *mover, struct extent io, struct span *span)
{
	io.buffer = span_ptr(span);
	io.offset = span_offset(span);
	io.blocking = io.block;
	append(mover, span_take(span, io.size), io, NULL);
	return io.size;
}

/* Direct I/O covers whole blocks, in the file and in the slot. */
static uint64_t add_staged(struct mover *mover, struct extent io, struct span *span)
{
	size_t block = MAX(io.block, 1);
	size_t start = align_up(mover->used, block), skew = span_offset(span) % block;
	uint64_t size;

	if (start + skew >= mover->slot_size)
		return 0;
	size = MIN(io.size, mover->slot_size - start - skew);
	io.buffer = mover->stage->memory + mover->slot * mover->slot_size + start;
	io.offset = span_offset(span) - skew;
	io.size = align_up(skew + size, block);
	mover->used = start + io.size;
	append(mover, span_take(span, size), io, io.buffer + skew);
	return size;
}

static uint64_t add_buffered(struct mover *mover, const struct route_file *file, struct span *span,
			     uint64_t size)
{
	struct extent io = {
		.fd = file->fd >= 0 ? file->fd : file->direct_fd,
		.needs_buffered_fd = file->fd < 0,
		.size = size,
	};

	if (transfer_on_host(mover->transfer) && !(mover->transfer->flags & TRANSFER_DISCARD))
		return add_in_place(mover, io, span);
	return add_staged(mover, io, span);
}

static uint64_t add_direct(struct mover *mover, const struct route_file *file, uint64_t file_end,
			   struct span *span, uint64_t size)
{
	uint64_t offset = span_offset(span), block = file->align.file;
	uint64_t skew = offset % block, whole = skew ? 0 : align_down(size, block);
	struct extent io = { .fd = file->direct_fd, .block = block, .size = size };

	if (transfer_writes(mover->transfer)) {
		/* The kernel merges a partial block with its neighbours, under its own lock. */
		if (!whole)
			return add_buffered(mover, file, span, MIN(size, block - skew));
		io.size = whole;
	} else {
		/* The disk fills the file's last block whole, which the buffer must not see. */
		whole = MIN(whole, align_down(file_end - MIN(file_end, offset), block));
	}
	if (transfer_on_host(mover->transfer) && whole >= MIN_DIRECT_IN_PLACE &&
	    (uintptr_t)span_ptr(span) % file->align.memory == 0) {
		io.size = whole;
		return add_in_place(mover, io, span);
	}
	return add_staged(mover, io, span);
}

uint64_t mover_add(struct mover *mover, const struct route_file *file, uint64_t file_end,
		   struct span *span, uint64_t limit)
{
	uint64_t size = span->size;

	if (mover->piece_count == FILEIO_MAX_EXTENTS)
		return 0;
	/* Cut on the file's own boundaries, so that an odd start does not make every piece odd. */
	if (size > limit)
		size = limit - span_offset(span) % limit;
	if (file->direct)
		return add_direct(mover, file, file_end, span, size);
	return add_buffered(mover, file, span, size);
}

static int queue_copies(struct mover *mover)
{
	int copies = pieces_copy(mover->transfer, mover->lane->stream, mover->pieces,
				 mover->piece_count);

	/* After an error too, some may have been queued. */
	mover->copying |= copies != 0;
	return MIN(copies, 0);
}

/*
 * A piece must not fail for a neighbour that it merely shared its I/O with, so it gets a try of its
 * own in @own. Returns the I/O that decides it.
 */
static const struct extent *outcome_of(const struct piece *piece, const struct extent *shared,
				       bool write, struct extent *own)
{
	uint64_t block = MAX(shared->block, 1), start, end;

	if (!shared->error)
		return shared;
	start = align_down(span_offset(&piece->span), block);
	end = align_up(span_offset(&piece->span) + piece->span.size, block);
	if (end <= shared->offset + shared->done || end - start == shared->size)
		return shared;
	*own = *shared;
	own->buffer += start - shared->offset;
	own->offset = start;
	own->size = end - start;
	own->done = own->error = own->finished = 0;
	fileio_finish(write, own);
	return own;
}

/* Shortens each piece to what its I/O achieved, and its range with it. */
static void settle_pieces(struct mover *mover)
{
	struct transfer *transfer = mover->transfer;
	bool write = transfer_writes(transfer);
	uint64_t total = 0;
	struct extent own;

	for (size_t i = 0; i < mover->piece_count; i++) {
		const struct extent *io =
			outcome_of(&mover->pieces[i], mover->covers[i], write, &own);
		struct span *span = &mover->pieces[i].span;
		uint64_t reached = io->offset + io->done;
		uint64_t moved = reached - MIN(reached, span_offset(span));

		if (moved < span->size) {
			if (io->error)
				error_record_cause(io->error, "cannot %s %s at offset %" PRIu64,
						   write ? "write" : "read",
						   span->range->name ?: "the file", reached);
			transfer_cut(transfer, span->range, span->start + moved, io->error);
			span->size = moved;
		}
		total += span->size;
	}
	transfer_count(transfer, GPUIOFS_ROUTE_BOUNCE, total);
}

static void run_io(struct mover *mover)
{
	if (!fileio_run(&mover->stage->ring, transfer_writes(mover->transfer), mover->extents,
			mover->extent_count))
		transfer_explain(mover->transfer, REASON(NO_IO_URING));
	settle_pieces(mover);
}

void mover_flush(struct mover *mover)
{
	int err;

	if (transfer_writes(mover->transfer)) {
		/* Another thread of the team keeps the disk busy meanwhile. */
		err = queue_copies(mover) ?: mover->lane->ops->stream_wait(mover->lane->stream);
		mover->copying = false;
		if (!err)
			run_io(mover);
	} else {
		run_io(mover);
		err = mover->transfer->flags & TRANSFER_DISCARD ? 0 : queue_copies(mover);
	}
	if (err)
		transfer_abort(mover->transfer, err);
	mover->used = mover->piece_count = mover->extent_count = 0;
}
