/*
 * Copies on their way to the GPU, and the windows and stages that they read. It serves the thread
 * that made it, which has the device entered meanwhile. A copy that fails aborts the transfer.
 */
#ifndef GPUIO_ROUTE_FLIGHTS_H
#define GPUIO_ROUTE_FLIGHTS_H

#include "gpuio/route/piece.h"
#include "gpuio/route/stage.h"
#include "gpuio/route/window.h"

struct flights;

int flights_create(struct transfer *transfer, struct flights **out);

/* Waits for all copies, and frees. */
void flights_finish(struct flights *flights);

/* Waits for all copies. */
void flights_drain(struct flights *flights);

/* There is room while no more than this is in the air. It starts as one window. */
void flights_set_limit(struct flights *flights, uint64_t bytes);
bool flights_have_room(struct flights *flights);

/* Each waits for room, queues the copies, and takes over the hold on the window or the stage. */
void flights_send_window(struct flights *flights, struct window *window, struct span span);
void flights_send_stage(struct flights *flights, struct stage *stage, const struct piece *pieces,
			size_t count);

#endif
