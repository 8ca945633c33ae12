/*
 * Carries cached bytes to a GPU. Its owner lays spans out on trays of pinned memory, a team fills
 * them, and the owner sends each full tray. So neighbours share a copy whoever read them, and the
 * team never calls the driver, which would make it wait while the owner pins.
 */
#ifndef GPUIO_ROUTE_BELT_H
#define GPUIO_ROUTE_BELT_H

#include "gpuio/route/flights.h"

/* The most that are laid out and not yet sent. */
#define BELT_TRAYS 32

struct belt_job {
	struct transfer *transfer;
	struct flights *flights;
	size_t tray_size; /* at most STAGE_SIZE */
	unsigned helpers;
	bool brief; /* as in struct crew_task */

	/* On any thread: reads a piece into its place, and may shorten it. False if it cannot. */
	bool (*fill)(void *arg, struct piece *piece);
	/* On the owner's thread: takes back an unfilled piece, or a span's unplaced rest. */
	void (*leave)(void *arg, struct span span);
	void *arg;
};

/* Until it is finished it holds stages, so its owner must not wait for one. */
struct belt;

int belt_create(const struct belt_job *job, struct belt **out);

/*
 * Lays @span out, unless the pool has no stage to spare for any of it. While the belt is full, the
 * caller works along.
 */
bool belt_add(struct belt *belt, struct span span);

/* Has the team start on all that is laid out. */
void belt_start(struct belt *belt);

/* Sends the full trays for which the flights have room. Returns how many trays are left. */
unsigned belt_send(struct belt *belt);

/* Works along until everything has arrived, and frees the belt. */
void belt_finish(struct belt *belt);

#endif
