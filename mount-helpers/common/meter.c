#include "mount-helpers/common/meter.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "gpuio/util/base.h"
#include "mount-helpers/common/cli.h"
#include "mount-helpers/common/daemon.h"
#include "mount-helpers/common/output.h"

static struct watched {
	uint64_t mount_id;
	uint64_t cpu_ns; /* the last reading, which stands if the daemon dies */
	int fd;
} * mounts;
static size_t mount_count;

void meter_watch(int fd)
{
	struct gpuiofs_ioc_hello hello;

	if (daemon_hello(fd, "", &hello))
		return;
	for (size_t i = 0; i < mount_count; i++)
		if (mounts[i].mount_id == hello.mount_id)
			return;
	mounts = must(reallocarray(mounts, mount_count + 1, sizeof(*mounts)));
	mounts[mount_count++] =
		(struct watched){ .mount_id = hello.mount_id, .fd = fcntl(fd, F_DUPFD_CLOEXEC, 0) };
}

static uint64_t daemons_cpu_ns(void)
{
	static struct gpuiofs_ioc_stats stats;
	uint64_t total = 0;

	for (size_t i = 0; i < mount_count; i++) {
		if (!daemon_stats(mounts[i].fd, "", &stats))
			mounts[i].cpu_ns = MAX(mounts[i].cpu_ns, stats.cpu_ns);
		total += mounts[i].cpu_ns;
	}
	return total;
}

void meter_start(struct meter *meter)
{
	meter->daemon_cpu_ns -= daemons_cpu_ns();
	meter->own_cpu_ns -= clock_ns(CLOCK_PROCESS_CPUTIME_ID);
	meter->ns -= now_ns();
}

void meter_stop(struct meter *meter)
{
	meter->ns += now_ns();
	meter->own_cpu_ns += clock_ns(CLOCK_PROCESS_CPUTIME_ID);
	meter->daemon_cpu_ns += daemons_cpu_ns();
}

void meter_count(struct meter *meter)
{
	struct gpuiofs_report report;

	if (gpuiofs_last_report(&report))
		return;
	meter->total.done += report.done;
	meter->total.daemon_bytes += report.daemon_bytes;
	meter->total.reasons |= report.reasons;
	for (unsigned route = 0; route < GPUIOFS_ROUTES; route++)
		meter->total.route_bytes[route] += report.route_bytes[route];
}

/* Rounded so that 0 means none and 100 means all. */
static unsigned percent(uint64_t part, uint64_t whole)
{
	return part >= whole ? 100 : MIN(MAX((200 * part / whole + 1) / 2, 1), 99);
}

const char *meter_routes(const struct meter *meter)
{
	static char text[GPUIOFS_ROUTES * 32];
	const struct gpuiofs_report *total = &meter->total;
	size_t length = 0;

	for (unsigned route = 0; gpuiofs_route_name(route); route++)
		if (total->route_bytes[route])
			length += snprintf(text + length, sizeof(text) - length, "%s%s %u%%",
					   length ? ", " : "", gpuiofs_route_name(route),
					   percent(total->route_bytes[route], total->done));
	if (!length)
		return "none";
	if (total->daemon_bytes && total->daemon_bytes < total->done)
		snprintf(text + length, sizeof(text) - length, "; %u%% by the daemon",
			 percent(total->daemon_bytes, total->done));
	else
		snprintf(text + length, sizeof(text) - length, "; %s",
			 total->daemon_bytes ? "by the daemon" : "in this process");
	return text;
}

void routes_json(const uint64_t bytes[GPUIOFS_ROUTES], struct json_object *object)
{
	for (unsigned route = 0; gpuiofs_route_name(route); route++)
		json_set_count(object, gpuiofs_route_name(route), bytes[route]);
}

void meter_json(const struct meter *meter, struct json_object *object)
{
	struct json_object *reasons;

	json_set_count(object, "bytes", meter->total.done);
	json_set_real(object, "seconds", meter->ns / 1e9);
	json_set_real(object, "gb_per_second", per(meter->total.done, meter->ns));
	json_set_real(object, "cpu_seconds", meter_cpu_ns(meter) / 1e9);
	json_set_count(object, "daemon_bytes", meter->total.daemon_bytes);
	routes_json(meter->total.route_bytes, json_set_object(object, "routes"));
	reasons = json_set_array(object, "reasons");
	for (unsigned reason = 0; gpuiofs_reason_name(reason); reason++)
		if (meter->total.reasons >> reason & 1)
			json_object_array_add(reasons,
					      json_object_new_string(gpuiofs_reason_name(reason)));
}
