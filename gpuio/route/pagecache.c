#include "gpuio/route/pagecache.h"

#include <stdlib.h>

#include "gpuio/route/belt.h"
#include "gpuio/util/thread.h"

/* What it takes to fill the link where both pinning and the processors are slow. */
#define MAX_ASSISTANTS 14
/* Between two pins. Otherwise a pause of this thread's could leave all to the assistants. */
#define MAX_DELEGATED (2 * WINDOW_SIZE)
/*
 * Enough for the link during a slow pin. Windows are sent first, and the assistants' trays only if
 * less than this is then in the air: so trays make up what is missing, and no more.
 */
#define ASSISTED_IN_AIR (4 * WINDOW_SIZE)

_Static_assert(MAX_ASSISTANTS + WINDOW_SIZE / STAGE_SIZE <= BELT_TRAYS,
	       "a window fits beside those being filled");

struct pagecache {
	struct transfer *transfer;
	struct bounce *fallback;
	struct flights *flights;
	struct belt *belt; /* made on first use */
	unsigned assistants;
	uint64_t delegated; /* bytes since the last pinning */
};

void pagecache_copy(struct pagecache *route, struct window *window, struct span span)
{
	flights_send_window(route->flights, window, span);
}

uint64_t pagecache_pin_and_copy(struct pagecache *route, struct window_file *file, struct span span)
{
	struct device *device = transfer_device(route->transfer);
	struct window *window;
	uint64_t reasons = window_pin(file, span_offset(&span), device, &window);

	route->delegated = 0;
	if (reasons == REASON(PIN_BUDGET)) {
		/* The budget may be spent on this transfer's own copies. */
		flights_drain(route->flights);
		reasons = window_pin(file, span_offset(&span), device, &window);
	}
	if (!reasons)
		pagecache_copy(route, window, span);
	return reasons;
}

static bool assist(void *arg, struct piece *piece)
{
	const struct pagecache *route = arg;

	return fileio_read_cached(route->transfer->file.fd, piece->staged, piece->span.size,
				  span_offset(&piece->span));
}

static void fall_back(void *arg, struct span span)
{
	const struct pagecache *route = arg;

	bounce_add(route->fallback, span, 0);
}

static int open_belt(struct pagecache *route)
{
	struct belt_job job = {
		.transfer = route->transfer,
		.flights = route->flights,
		.tray_size = STAGE_SIZE,
		.helpers = route->assistants = MIN(processor_count() - 1, MAX_ASSISTANTS),
		.fill = assist,
		.leave = fall_back,
		.arg = route,
	};

	flights_set_limit(route->flights, ASSISTED_IN_AIR);
	return belt_create(&job, &route->belt);
}

bool pagecache_delegate(struct pagecache *route, struct span span)
{
	if (!route->belt && open_belt(route))
		return false;
	if (belt_send(route->belt) > route->assistants || route->delegated >= MAX_DELEGATED ||
	    !belt_add(route->belt, span))
		return false;
	belt_start(route->belt);
	route->delegated += span.size;
	return true;
}

int pagecache_create(struct bounce *fallback, struct pagecache **out)
{
	struct pagecache *route = calloc(1, sizeof(*route));
	int err;

	if (!route)
		return out_of_memory();
	route->transfer = fallback->backlog.transfer;
	route->fallback = fallback;
	err = flights_create(route->transfer, &route->flights);
	if (err)
		free(route);
	else
		*out = route;
	return err;
}

void pagecache_finish(struct pagecache *route)
{
	if (route->belt)
		belt_finish(route->belt);
	flights_finish(route->flights);
	free(route);
}
