/*
 * The copy engine serves a stream for as long as that has work, whoever else waits. So each flight
 * has a stream of its own, and only enough are in the air to keep the link busy while this thread
 * sleeps or pins: another process's small copy gets its turn after them.
 */
#include "gpuio/route/flights.h"

#include <stdlib.h>

#include "gpuio/route/lane.h"
#include "gpuio/util/thread.h"

/* A flight leaves once it has this much of any. */
#define FLIGHT_WINDOWS 32
#define FLIGHT_STAGES  4
#define FLIGHT_BYTES   (16 * MIB)
/* Half of what a window takes on a PCIe 5 link. A faster link shortens it. */
#define MAX_NAP_NS (300 * NS_PER_US)
#define MIN_NAP_NS (20 * NS_PER_US)
/* The end of a transfer is polled for without sleeping, unless the link is shared. */
#define FINAL_POLL_NS (3 * NS_PER_MS)
/* Nor while other transfers have this much in the air, which keeps the link busy through a nap. */
#define BUSY_LINK (2 * WINDOW_SIZE)

/* The copies before one event. */
struct flight {
	struct window *windows[FLIGHT_WINDOWS];
	struct stage *stages[FLIGHT_STAGES];
	unsigned window_count, stage_count;
	uint64_t bytes, window_bytes;
};

struct flights {
	struct transfer *transfer;
	struct lane *lane;
	struct flight all[LANE_EVENTS];
	unsigned launched, landed; /* so far */
	uint64_t bytes_in_air, limit;
};

/* The bytes that all transfers have in the air to this one's GPU. */
static _Atomic uint64_t *link_load(const struct flights *flights)
{
	static _Atomic uint64_t loads[64];

	return &loads[flights->lane->device->ordinal % ARRAY_SIZE(loads)];
}

static struct flight *flight_of(struct flights *flights, unsigned number)
{
	return &flights->all[number % LANE_EVENTS];
}

static struct device_event *event_of(struct flights *flights, unsigned number)
{
	return flights->lane->events[number % LANE_EVENTS];
}

static struct device_stream *stream_of(struct flights *flights, unsigned number)
{
	return flights->lane->more_streams[number % LANE_EVENTS];
}

/* After an error the events say nothing, so this waits for the flight's stream instead. */
static void check(struct flights *flights, unsigned number, int err)
{
	if (err >= 0)
		return;
	transfer_abort(flights->transfer, err);
	flights->lane->ops->stream_wait(stream_of(flights, number));
}

static void release(struct flights *flights, struct flight *flight)
{
	while (flight->window_count)
		window_put(flight->windows[--flight->window_count]);
	while (flight->stage_count)
		stage_put(flight->stages[--flight->stage_count]);
	transfer_count(flights->transfer, GPUIOFS_ROUTE_PAGECACHE, flight->window_bytes);
	flights->bytes_in_air -= flight->bytes;
	*link_load(flights) -= flight->bytes;
	flight->bytes = flight->window_bytes = 0;
}

/* Releases the flights that have landed. Returns how many are still in the air. */
static unsigned land(struct flights *flights)
{
	while (flights->landed != flights->launched) {
		int done = flights->lane->ops->event_done(event_of(flights, flights->landed));

		if (!done)
			break;
		check(flights, flights->landed, done);
		release(flights, flight_of(flights, flights->landed++));
	}
	return flights->launched - flights->landed;
}

static bool is_loading(struct flights *flights)
{
	const struct flight *flight = flight_of(flights, flights->launched);

	return flights->launched - flights->landed < LANE_EVENTS &&
	       (flight->window_count || flight->stage_count);
}

static void launch(struct flights *flights)
{
	unsigned number = flights->launched;

	if (!is_loading(flights))
		return;
	check(flights, number,
	      flights->lane->ops->event_record(event_of(flights, number),
					       stream_of(flights, number)));
	flights->bytes_in_air += flight_of(flights, number)->bytes;
	*link_load(flights) += flight_of(flights, number)->bytes;
	flights->launched++;
}

void flights_set_limit(struct flights *flights, uint64_t bytes)
{
	flights->limit = bytes;
}

bool flights_have_room(struct flights *flights)
{
	return is_loading(flights) ||
	       (land(flights) < LANE_EVENTS && flights->bytes_in_air <= flights->limit);
}

static void await_room(struct flights *flights)
{
	uint64_t *nap = &flights->lane->nap_ns;
	bool slept = false;

	for (; !flights_have_room(flights); slept = true)
		sleep_ns(*nap);
	if (slept)
		*nap = flights->bytes_in_air ? MIN(*nap + *nap / 16, MAX_NAP_NS)
					     : MAX(*nap - *nap / 4, MIN_NAP_NS);
}

/* Call once the flight holds the memory that the pieces lie in. */
static void load(struct flights *flights, const struct piece *pieces, size_t count)
{
	unsigned number = flights->launched;
	struct flight *flight = flight_of(flights, number);

	check(flights, number,
	      pieces_copy(flights->transfer, stream_of(flights, number), pieces, count));
	for (size_t i = 0; i < count; i++)
		flight->bytes += pieces[i].span.size;
	if (flight->window_count == FLIGHT_WINDOWS || flight->stage_count == FLIGHT_STAGES ||
	    flight->bytes >= FLIGHT_BYTES)
		launch(flights);
}

void flights_send_window(struct flights *flights, struct window *window, struct span span)
{
	struct flight *flight = flight_of(flights, flights->launched);

	await_room(flights);
	flight->windows[flight->window_count++] = window;
	flight->window_bytes += span.size;
	load(flights, &(struct piece){ span, (char *)window_address(window, span_offset(&span)) },
	     1);
}

void flights_send_stage(struct flights *flights, struct stage *stage, const struct piece *pieces,
			size_t count)
{
	struct flight *flight = flight_of(flights, flights->launched);

	await_room(flights);
	flight->stages[flight->stage_count++] = stage;
	load(flights, pieces, count);
}

void flights_drain(struct flights *flights)
{
	uint64_t poll_until = now_ns() + FINAL_POLL_NS;

	launch(flights);
	while (land(flights))
		if (now_ns() > poll_until ||
		    *link_load(flights) - flights->bytes_in_air >= BUSY_LINK)
			sleep_ns(flights->lane->nap_ns);
}

int flights_create(struct transfer *transfer, struct flights **out)
{
	struct flights *flights = calloc(1, sizeof(*flights));
	int err;

	if (!flights)
		return out_of_memory();
	err = lane_get(transfer_device(transfer), &flights->lane);
	if (err)
		goto free_flights;
	err = lane_widen(flights->lane);
	if (err)
		goto put_lane;
	flights->lane->nap_ns = flights->lane->nap_ns ?: MAX_NAP_NS;
	flights->transfer = transfer;
	flights->limit = WINDOW_SIZE;
	*out = flights;
	return 0;

put_lane:
	lane_put(flights->lane);
free_flights:
	free(flights);
	return err;
}

void flights_finish(struct flights *flights)
{
	flights_drain(flights);
	lane_put(flights->lane);
	free(flights);
}
