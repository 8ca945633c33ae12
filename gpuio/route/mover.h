/*
 * One thread's part in the bounce route. It packs spans into a slot of its stage, so that
 * neighbours in the file become one read or write and neighbours in memory one copy.
 */
#ifndef GPUIO_ROUTE_MOVER_H
#define GPUIO_ROUTE_MOVER_H

#include "gpuio/route/lane.h"
#include "gpuio/route/piece.h"
#include "gpuio/route/stage.h"

/* What one read or write costs beyond its bytes, in bytes. */
#define MOVER_CALL_COST (8 * KIB)

struct mover {
	struct transfer *transfer;
	struct lane *lane;
	struct stage *stage;
	unsigned slot;
	size_t slot_size;
	bool slot_busy[STAGE_SLOTS]; /* its event follows copies that may still read it */
	bool copying;		     /* copies are queued on the current slot */
	size_t used;		     /* of the current slot */
	size_t piece_count, extent_count;
	struct piece pieces[FILEIO_MAX_EXTENTS];
	struct extent *covers[FILEIO_MAX_EXTENTS]; /* each piece's I/O */
	struct extent extents[FILEIO_MAX_EXTENTS];
};

/* -EAGAIN if the pool is used up and @wait is not set. */
int mover_begin(struct transfer *transfer, bool wait, struct mover **out);

/* Frees the mover, once all that was flushed has arrived. */
void mover_end(struct mover *mover);

/*
 * Takes as much as fits from the front of @span, at most @limit bytes or so, and returns how much;
 * 0 if the slot is full. The file is known to reach @file_end.
 */
uint64_t mover_add(struct mover *mover, const struct route_file *file, uint64_t file_end,
		   struct span *span, uint64_t limit);

/* Moves what was added. The files are free on return, while the copies may still be running. */
void mover_flush(struct mover *mover);

/* Frees a slot for the next mover_add(). Call it after a flush, outside any lock. */
void mover_next_slot(struct mover *mover);

/* A disk takes long requests best, and its wait dwarfs the copy's: direct I/O has one slot. */
static inline size_t mover_slot_size(const struct transfer *transfer)
{
	return transfer->file.direct ? STAGE_SIZE : STAGE_SLOT_SIZE;
}

/* How many threads should share work that costs as much as @cost bytes. */
unsigned mover_team_size(uint64_t cost);

#endif
