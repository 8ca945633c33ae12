#include "tests/doubles/control.h"

#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpuio/util/base.h"
#include "tests/doubles/core.h"

struct fault {
	atomic_bool armed;
	atomic_uint epoch; /* advances when it is cleared */
	char name[64];
	int action, nth, count, pid;
	int64_t value;
	atomic_int calls, fired;
};

static struct control {
	bool ready;
	struct settings settings;
	atomic_int violations;
	atomic_int fault_count;
	struct fault faults[32];
} * control;

struct settings *settings;
struct counters *counters;

static char directory[PATH_MAX / 2];

int control_file(const char *name, int flags)
{
	char path[PATH_MAX];
	int fd;

	snprintf(path, sizeof(path), "%s/%s", directory, name);
	fd = open(path, flags | O_RDWR | O_CLOEXEC, 0666);
	if (fd >= 0 && flags & O_CREAT)
		fchmod(fd, 0666);
	return fd;
}

void control_unlink(const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", directory, name);
	unlink(path);
}

static void *map_file(int fd, size_t size)
{
	void *map = MAP_FAILED;

	if (fd >= 0 && !ftruncate(fd, size))
		map = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (map == MAP_FAILED) {
		fprintf(stderr, "GPU double: cannot use %s: %m\n", directory);
		abort();
	}
	return map;
}

static void restore_settings(void)
{
#define RESTORE(name, value) control->settings.name = (value);
	SETTINGS(RESTORE)
}

bool control_open(void)
{
	const char *path = getenv(flavor.directory);
	char name[32];
	int fd;

	if (control || !path)
		return control;
	snprintf(directory, sizeof(directory), "%s", path);
	if (!mkdir(directory, 0777))
		chmod(directory, 0777);

	/* A new file, since a process of another namespace may have this one mapped. */
	snprintf(name, sizeof(name), "counters.%d", getpid());
	control_unlink(name);
	fd = control_file(name, O_CREAT);
	counters = map_file(fd, sizeof(*counters));
	close(fd);

	fd = control_file("control", O_CREAT);
	control = map_file(fd, sizeof(*control));
	flock(fd, LOCK_EX);
	if (!control->ready)
		restore_settings();
	control->ready = true;
	flock(fd, LOCK_UN);
	close(fd);
	settings = &control->settings;
	return true;
}

void violation(const char *format, ...)
{
	char text[512];
	va_list args;
	int fd;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	fprintf(stderr, "GPU double: process %d: %s\n", getpid(), text);
	if (!control)
		return;
	fd = control_file("violations", O_CREAT | O_APPEND);
	dprintf(fd, "process %d: %s\n", getpid(), text);
	close(fd);
	control->violations++;
}

void trace(const char *event, int device, const void *address, size_t size, const void *stream)
{
	char name[32];
	int fd;

	if (!settings->trace)
		return;
	snprintf(name, sizeof(name), "trace.%d", getpid());
	fd = control_file(name, O_CREAT | O_APPEND);
	dprintf(fd, "%s %d %d %ju %zu %ju\n", event, device, gettid(),
		(uintmax_t)(uintptr_t)address, size, (uintmax_t)(uintptr_t)stream);
	close(fd);
}

static bool is_due(struct fault *fault, const char *name)
{
	int call;

	if (!fault->armed || strcmp(fault->name, name) != 0 ||
	    (fault->pid && fault->pid != getpid()))
		return false;
	call = ++fault->calls - fault->nth;
	return call >= 0 && (!fault->count || call < fault->count);
}

unsigned fault(const char *name)
{
	for (int i = 0; name && control && i < control->fault_count; i++) {
		struct fault *fault = &control->faults[i];
		unsigned epoch = fault->epoch;

		if (!is_due(fault, name))
			continue;
		fault->fired++;
		switch (fault->action) {
		case FAULT_FAIL:
			return fault->value;
		case FAULT_CORRUPT:
			return FAULT_CORRUPTS;
		case FAULT_CRASH:
			kill(getpid(), SIGKILL);
			break;
		default:
			for (uint64_t end = now_ns() + fault->value * NS_PER_MS;
			     fault->epoch == epoch &&
			     (fault->action == FAULT_HANG || now_ns() < end);)
				usleep(500);
		}
	}
	return 0;
}

unsigned double_fault(const char *name)
{
	return fault(name);
}

const struct settings *double_settings(void)
{
	return control_open() ? settings : NULL;
}

int double_inject(const char *name, int action, int64_t value, int nth, int count, int pid)
{
	struct fault *fault;

	if (!control_open() || control->fault_count == ARRAY_SIZE(control->faults))
		return -1;
	fault = &control->faults[control->fault_count];
	snprintf(fault->name, sizeof(fault->name), "%s", name);
	fault->action = action;
	fault->value = value;
	fault->nth = nth;
	fault->count = count;
	fault->pid = pid;
	fault->calls = fault->fired = 0;
	fault->armed = true;
	return control->fault_count++;
}

int double_fired(int index)
{
	return control->faults[index].fired;
}

void double_clear(int index)
{
	control->faults[index].armed = false;
	control->faults[index].epoch++;
}

int double_set(const char *name, int64_t value)
{
	if (!control_open())
		return -1;
#define ASSIGN(field, initial)           \
	if (!strcmp(name, #field)) {     \
		settings->field = value; \
		return 0;                \
	}
	SETTINGS(ASSIGN)
	return -1;
}

const char *double_counter_names(void)
{
#define NAME(name) #name " "
	return COUNTERS(NAME);
}

int double_reset(void)
{
	if (!control_open())
		return -1;
	for (int i = 0; i < control->fault_count; i++)
		double_clear(i);
	control->fault_count = 0;
	restore_settings();
	contexts_clear_errors();
	return atomic_exchange(&control->violations, 0);
}
