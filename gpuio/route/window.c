#include "gpuio/route/window.h"

#include <unistd.h>
#include <uthash.h>
#include <utlist.h>

#include "gpuio/route/pin.h"
#include "gpuio/route/transfer.h"
#include "gpuio/util/descriptor.h"
#include "gpuio/util/ram.h"
#include "gpuio/util/thread.h"

/* Pinning less than this costs more than bouncing it, unless it is read again. */
#define SMALL_FILE (8 * MIB)

enum window_state {
	WINDOW_COLD,
	WINDOW_DEFERRED,
	WINDOW_PINNING,
	WINDOW_PINNED,
};

struct window {
	uint64_t offset;
	size_t size;
	enum window_state state;
	uint64_t asked; /* bytes, while cold */
	unsigned users;
	struct pin pin;
	struct device *wanted_by; /* while deferred */
	struct window_file *file;
	struct window *prev, *next; /* in one of the cache's lists, or none */
	UT_hash_handle hh;
};

static struct {
	pthread_mutex_t lock; /* also guards every window, and each file's table of them */
	pthread_cond_t pin_ended, deferral;
	struct window *deferred;
	struct window *idle;   /* pinned and unused, least recently used first */
	struct window *doomed; /* to be unpinned by unlock() */
	uint64_t budget;
	uint64_t ceiling; /* what memory pressure leaves of it */
	uint64_t held;	  /* by windows that are not doomed */
} cache = {
	.lock = PTHREAD_MUTEX_INITIALIZER,
	.pin_ended = PTHREAD_COND_INITIALIZER,
	.deferral = PTHREAD_COND_INITIALIZER,
	.ceiling = UINT64_MAX,
};

struct window_file *window_file_create(int fd, uint64_t size)
{
	struct window_file *file = malloc(sizeof(*file));

	if (!file)
		return NULL;
	*file = (struct window_file){ descriptor_keep(fd), size, .refs = 1 };
	if (file->fd >= 0)
		return file;
	free(file);
	return NULL;
}

struct window_file *window_file_hold(struct window_file *file)
{
	file->refs++;
	return file;
}

void window_file_put(struct window_file *file)
{
	struct window *window, *next;

	if (--file->refs)
		return;
	window = file->windows;
	HASH_CLEAR(hh, file->windows);
	for (; window; window = next) {
		next = window->hh.next;
		free(window);
	}
	close(file->fd);
	free(file);
}

/* Unpinning is slow, so it waits until the lock is free. */
static void unlock(void)
{
	struct window *doomed = cache.doomed, *window, *next;

	cache.doomed = NULL;
	pthread_mutex_unlock(&cache.lock);
	DL_FOREACH_SAFE(doomed, window, next) {
		pin_destroy(&window->pin);
		window_file_put(window->file);
		free(window);
	}
}

static void doom(struct window *window)
{
	DL_DELETE(cache.idle, window);
	HASH_DEL(window->file->windows, window);
	DL_APPEND(cache.doomed, window);
	cache.held -= window->size;
}

static uint64_t limit(void)
{
	return MIN(cache.budget, cache.ceiling);
}

/* Drops idle windows until @extra more bytes fit. */
static bool make_room(uint64_t extra)
{
	if (extra > limit())
		return false;
	while (cache.held + extra > limit() && cache.idle)
		doom(cache.idle);
	return cache.held + extra <= limit();
}

static void cancel_deferral(struct window *window)
{
	if (window->state == WINDOW_DEFERRED) {
		DL_DELETE(cache.deferred, window);
		window->state = WINDOW_COLD;
	}
}

void window_file_retire(struct window_file *file)
{
	struct window *window, *next;

	pthread_mutex_lock(&cache.lock);
	file->retired = true;
	HASH_ITER(hh, file->windows, window, next) {
		cancel_deferral(window);
		if (window->state == WINDOW_PINNED && !window->users)
			doom(window);
	}
	unlock();
	window_file_put(file);
}

/* Finds or makes the entry, and waits out another thread's pinning of it. */
static struct window *entry_of(struct window_file *file, uint64_t offset)
{
	struct window *window;

	offset = align_down(offset, WINDOW_SIZE);
	for (;;) {
		HASH_FIND(hh, file->windows, &offset, sizeof(offset), window);
		if (!window || window->state != WINDOW_PINNING)
			break;
		pthread_cond_wait(&cache.pin_ended, &cache.lock);
	}
	if (!window && (window = calloc(1, sizeof(*window)))) {
		window->file = file;
		window->offset = offset;
		window->size = MIN(WINDOW_SIZE, align_up(file->size - offset, getpagesize()));
		HASH_ADD(hh, file->windows, offset, sizeof(offset), window);
	}
	return window;
}

static struct window *use(struct window *window)
{
	if (!window->users++)
		DL_DELETE(cache.idle, window);
	return window;
}

struct window *window_find(struct window_file *file, uint64_t offset, uint64_t size,
			   enum window_demand *demand)
{
	struct window *window, *found = NULL;

	*demand = DEMAND_SLIGHT;
	pthread_mutex_lock(&cache.lock);
	window = entry_of(file, offset);
	if (window && window->state == WINDOW_PINNED) {
		found = use(window);
	} else if (window) {
		window->asked += size;
		if (window->asked > 2 * window->size)
			*demand = DEMAND_STEADY;
		else if (file->size >= SMALL_FILE ? window->asked >= window->size / 4
						  : window->asked > window->size)
			*demand = DEMAND_SOME;
	}
	pthread_mutex_unlock(&cache.lock);
	return found;
}

/* Entered and left with the lock held. */
static uint64_t pin_cold(struct window *window, struct device *device)
{
	static atomic_flag warned = ATOMIC_FLAG_INIT;
	int err;

	cancel_deferral(window);
	if (!make_room(window->size))
		return REASON(PIN_BUDGET);
	window->state = WINDOW_PINNING;
	cache.held += window->size;
	unlock();
	err = pin_create(device, window->file->fd, window->offset, window->size, &window->pin);
	if (err)
		route_warn(&warned, "such reads take the bounce route");
	pthread_mutex_lock(&cache.lock);
	pthread_cond_broadcast(&cache.pin_ended);
	if (err) {
		window->state = WINDOW_COLD;
		window->asked = 0;
		cache.held -= window->size;
		return REASON(PIN_FAILED);
	}
	window->state = WINDOW_PINNED;
	window->users = 1;
	window_file_hold(window->file);
	return 0;
}

uint64_t window_pin(struct window_file *file, uint64_t offset, struct device *device,
		    struct window **out)
{
	uint64_t reasons = 0;
	struct window *window;

	pthread_mutex_lock(&cache.lock);
	window = entry_of(file, offset);
	if (!window)
		reasons = REASON(PIN_FAILED);
	else if (window->state == WINDOW_PINNED)
		use(window);
	else
		reasons = pin_cold(window, device);
	if (!reasons)
		*out = window;
	unlock();
	return reasons;
}

void window_defer(struct window_file *file, uint64_t offset, struct device *device)
{
	struct window *window;

	pthread_mutex_lock(&cache.lock);
	window = entry_of(file, offset);
	if (window && window->state == WINDOW_COLD && !file->retired) {
		window->state = WINDOW_DEFERRED;
		window->wanted_by = device;
		DL_APPEND(cache.deferred, window);
		pthread_cond_signal(&cache.deferral);
	}
	pthread_mutex_unlock(&cache.lock);
}

bool window_await_deferred(uint64_t ns)
{
	bool any;

	pthread_mutex_lock(&cache.lock);
	if (!cache.deferred)
		cond_wait_until(&cache.deferral, &cache.lock, now_ns() + ns);
	any = cache.deferred;
	pthread_mutex_unlock(&cache.lock);
	return any;
}

void window_pin_deferred(void)
{
	struct window *window, wanted = { 0 };
	struct device_scope scope;

	pthread_mutex_lock(&cache.lock);
	while ((window = cache.deferred)) {
		cancel_deferral(window);
		if (cache.held + window->size <= limit())
			break;
	}
	if (window) {
		wanted = *window;
		window_file_hold(wanted.file);
	}
	pthread_mutex_unlock(&cache.lock);
	if (!window)
		return;

	if (!wanted.wanted_by->ops->enter(wanted.wanted_by, &scope)) {
		if (!window_pin(wanted.file, wanted.offset, wanted.wanted_by, &window))
			window_put(window);
		wanted.wanted_by->ops->leave(&scope);
	}
	window_file_put(wanted.file);
}

const char *window_address(const struct window *window, uint64_t offset)
{
	return window->pin.address + (offset - window->offset);
}

void window_put(struct window *window)
{
	pthread_mutex_lock(&cache.lock);
	if (!--window->users) {
		DL_APPEND(cache.idle, window);
		if (window->file->retired)
			doom(window);
		make_room(0);
	}
	unlock();
}

void window_set_budget(uint64_t bytes)
{
	pthread_mutex_lock(&cache.lock);
	cache.budget = bytes;
	make_room(0);
	unlock();
}

void window_heed_pressure(void)
{
	struct ram ram = ram_measure();

	pthread_mutex_lock(&cache.lock);
	/* The kernel counts pinned page cache as available, though it cannot reclaim it. */
	cache.ceiling = ram.available - MIN(ram.available, ram.total / 10);
	make_room(0);
	unlock();
}

bool window_room_to_spare(void)
{
	bool room;

	pthread_mutex_lock(&cache.lock);
	room = cache.held + WINDOW_SIZE <= limit();
	pthread_mutex_unlock(&cache.lock);
	return room;
}

uint64_t window_limit(void)
{
	uint64_t bytes;

	pthread_mutex_lock(&cache.lock);
	bytes = limit();
	pthread_mutex_unlock(&cache.lock);
	return bytes;
}
