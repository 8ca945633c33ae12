/*
 * soak-client ROOT INDEX DEVICE SEED PAUSE_MS HOOKED
 *
 * run.py starts it, and it runs until it is killed.
 */
#include "tests/soak/client.h"

#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "gpuio/util/error.h"

struct client client;

static uint64_t random_state;

void die(int status, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
	fputc('\n', stderr);
	_exit(status);
}

long check_system(long result, const char *call)
{
	if (result < 0)
		die(EXIT_FAILURE, "%s: %s", call, strerror(errno));
	return result;
}

long check_library(long result, const char *call)
{
	if (result < 0)
		die(EXIT_FAILURE, "%s: error %ld: %s", call, -result, gpuiofs_last_error());
	return result;
}

void check_device(int err)
{
	if (err)
		die(EXIT_FAILURE, "the device failed: %s", error_text());
}

/* SplitMix64. */
static uint64_t next_word(uint64_t *state)
{
	uint64_t word = *state += 0x9e3779b97f4a7c15;

	word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
	word = (word ^ word >> 27) * 0x94d049bb133111eb;
	return word ^ word >> 31;
}

uint64_t random_below(uint64_t limit)
{
	return next_word(&random_state) % limit;
}

void seeded_fill(char *data, size_t size, uint64_t seed)
{
	for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
		uint64_t word = next_word(&seed);

		memcpy(data + at, &word, MIN(sizeof(word), size - at));
	}
}

void random_fill(char *data, size_t size)
{
	seeded_fill(data, size, next_word(&random_state));
}

void buffer_create(void)
{
	void *ptr;

	if (client.device == device_host()) {
		LIBRARY(gpuiofs_host_alloc(BUFFER_SIZE, 0, &ptr));
	} else {
		check_device(client.device->ops->alloc(BUFFER_SIZE, &ptr));
		LIBRARY(gpuiofs_buffer_register(ptr, BUFFER_SIZE, 0));
	}
	client.buffer = ptr;
}

void buffer_destroy(void)
{
	if (client.device == device_host()) {
		LIBRARY(gpuiofs_host_free(client.buffer));
	} else {
		LIBRARY(gpuiofs_buffer_unregister(client.buffer));
		client.device->ops->free(client.buffer);
	}
}

/* One stream serves all copies, since the doubles remember every stream that there has been. */
void copy_now(enum copy_direction direction, void *dst, const void *src, size_t size)
{
	const struct copy copy = { .direction = direction, .dst = dst, .src = src, .size = size };
	const struct device_ops *ops = client.device->ops;

	check_device(ops->copy(client.stream, &copy) ?: ops->stream_wait(client.stream));
}

void buffer_put(const char *data, size_t size)
{
	copy_now(COPY_TO_DEVICE, client.buffer, data, size);
}

void buffer_get(char *data, size_t size)
{
	copy_now(COPY_TO_HOST, data, client.buffer, size);
}

/*
 * Arms a timer that kills this process, if run.py has asked for that. A kill from outside would
 * mostly find the client idle, and would hide one that hangs.
 */
void transfer_begin(void)
{
	struct sigevent death = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL };
	struct itimerspec when = { .it_value.tv_nsec = (20 * NS_PER_US) << random_below(7) };
	timer_t timer;

	if (client.score->kill_point != KILL_IN_TRANSFER)
		return;
	SYSTEM(timer_create(CLOCK_MONOTONIC, &death, &timer));
	SYSTEM(timer_settime(timer, 0, &when, NULL));
}

void transfer_end(void)
{
	struct gpuiofs_report report;

	LIBRARY(gpuiofs_last_report(&report));
	client.score->bytes += report.done;
	client.score->daemon_bytes += report.daemon_bytes;
}

static void map_board(void)
{
	int fd = SYSTEM(open("board", O_RDWR));
	size_t size = SYSTEM(lseek(fd, 0, SEEK_END));

	client.board = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (client.board == MAP_FAILED)
		die(EXIT_FAILURE, "cannot map the board: %s", strerror(errno));
	close(fd);
	client.count = size / sizeof(struct score);
	client.score = client.board + client.index;
}

static void site_open(struct site *site, unsigned index)
{
	static const char *const names[MOUNTS] = { "calm", "cached", "stormy" };
	char backing[NAME_SIZE];

	snprintf(backing, sizeof(backing), "%s-backing", names[index]);
	site->index = index;
	site->mount = SYSTEM(open(names[index], O_RDONLY | O_DIRECTORY));
	site->backing = SYSTEM(open(backing, O_RDONLY | O_DIRECTORY));
	site->stormy = !strcmp(names[index], "stormy");
	/* Where the engine is never killed, no transfer may fall back to the library. */
	site->flags = site->stormy ? 0 : GPUIOFS_REQUIRE_DAEMON;
	saves_recover(site);
	own_file_create(site);
	changing_file_create(site);
}

int main(int argc, char **argv)
{
	static struct site sites[MOUNTS];
	struct device_scope scope;
	uint64_t pause_us;

	if (argc != 7)
		die(2, "soak-client is started by tests/soak/run.py");
	SYSTEM(prctl(PR_SET_PDEATHSIG, SIGKILL));
	SYSTEM(chdir(argv[1]));
	client.index = strtoul(argv[2], NULL, 10);
	map_board();
	check_device(device_parse(argv[3], &client.device));
	check_device(client.device->ops->enter(client.device, &scope));
	check_device(client.device->ops->stream_create(&client.stream));
	random_state = strtoull(argv[4], NULL, 10);
	pause_us = strtoull(argv[5], NULL, 10) * 1000;
	client.hooked = strtoul(argv[6], NULL, 10);

	buffer_create();
	for (unsigned i = 0; i < MOUNTS; i++)
		site_open(&sites[i], i);
	for (;;) {
		operate(&sites[random_below(MOUNTS)]);
		client.score->operations++;
		usleep(random_below(2 * pause_us + 1));
	}
}
