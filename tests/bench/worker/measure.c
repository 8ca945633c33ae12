/* Time, CPU, disk traffic and routes of the timed part of a job. */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "worker.h"

struct reading {
	uint64_t wall_ns, cpu_ns, daemon_cpu_ns, disk_bytes;
};

static struct reading start;
static struct gpuiofs_report routes;

void mount_stats(struct gpuiofs_ioc_stats *stats)
{
	if (ioctl(mount_dir, GPUIOFS_IOC_STATS, stats))
		die("GPUIOFS_IOC_STATS: %s", strerror(errno));
}

/* The whole machine's, which takes in the engine and the kernel's own workers. */
static uint64_t disk_bytes_read(void)
{
	static const char key[] = "pgpgin ";
	FILE *file = fopen("/proc/vmstat", "re");
	uint64_t bytes = 0;
	char line[128];

	if (!file)
		die("/proc/vmstat: %s", strerror(errno));
	while (fgets(line, sizeof(line), file))
		if (!strncmp(line, key, strlen(key)))
			bytes = strtoull(line + strlen(key), NULL, 10) * KIB;
	fclose(file);
	return bytes;
}

static uint64_t daemon_cpu_ns(const struct job *job)
{
	static struct gpuiofs_ioc_stats stats;

	if (job_directory(job) != mount_dir)
		return 0;
	mount_stats(&stats);
	return stats.cpu_ns;
}

void measure_begin(const struct job *job)
{
	routes = (struct gpuiofs_report){ 0 };
	if (job->busy)
		busy_start();
	start.disk_bytes = disk_bytes_read();
	start.daemon_cpu_ns = daemon_cpu_ns(job);
	start.cpu_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
	start.wall_ns = now_ns();
}

void measure_routes(void)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	struct gpuiofs_report report;

	if (gpuiofs_last_report(&report))
		return;
	pthread_mutex_lock(&lock);
	routes.done += report.done;
	routes.daemon_bytes += report.daemon_bytes;
	routes.reasons |= report.reasons;
	for (unsigned route = 0; route < GPUIOFS_ROUTES; route++)
		routes.route_bytes[route] += report.route_bytes[route];
	pthread_mutex_unlock(&lock);
}

static void answer_routes(void)
{
	char *text = NULL;
	size_t length;
	FILE *out = open_memstream(&text, &length);

	if (!out)
		die("out of memory");
	fprintf(out, "daemon %.0f%%", 100.0 * routes.daemon_bytes / routes.done);
	for (unsigned route = 0; route < GPUIOFS_ROUTES; route++)
		if (routes.route_bytes[route])
			fprintf(out, " %s %.0f%%", gpuiofs_route_name(route),
				100.0 * routes.route_bytes[route] / routes.done);
	for (unsigned reason = 0; reason < GPUIOFS_REASONS; reason++)
		if (routes.reasons >> reason & 1)
			fprintf(out, " [%s]", gpuiofs_reason_name(reason));
	fclose(out);
	answer_text("routes", text);
	free(text);
}

void measure_end(const struct job *job, uint64_t bytes, uint64_t operations)
{
	struct reading end;

	end.wall_ns = now_ns();
	end.cpu_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
	end.daemon_cpu_ns = daemon_cpu_ns(job);
	end.disk_bytes = disk_bytes_read();
	if (job->busy)
		answer("kernels_per_s", busy_stop(start.wall_ns, end.wall_ns));

	answer("began", start.wall_ns / 1e9);
	answer("seconds", (end.wall_ns - start.wall_ns) / 1e9);
	answer("cpu_s",
	       (end.cpu_ns - start.cpu_ns + end.daemon_cpu_ns - start.daemon_cpu_ns) / 1e9);
	answer("disk_bytes", end.disk_bytes - start.disk_bytes);
	answer("bytes", bytes);
	answer("operations", operations);
	if (routes.done)
		answer_routes();
}
