/* Streams and events of one device. A lane is kept for reuse, and serves one thread at a time. */
#ifndef GPUIO_ROUTE_LANE_H
#define GPUIO_ROUTE_LANE_H

#include "gpuio/device/device.h"

#define LANE_EVENTS 8

struct lane {
	const struct device_ops *ops;
	struct device *device;
	struct device_scope scope;
	struct device_stream *stream;
	struct device_stream *more_streams[LANE_EVENTS]; /* made by lane_widen() */
	uint64_t nap_ns;				 /* what flights have learnt of the link */
	struct device_event *events[LANE_EVENTS];
	struct lane *next;
};

/* Enters the device until lane_put(), which the same thread calls once its streams are idle. */
int lane_get(struct device *device, struct lane **out);
void lane_put(struct lane *lane);

int lane_widen(struct lane *lane);

/* For the child of a fork(). */
void lane_forget(void);

#endif
