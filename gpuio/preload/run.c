/*
 * The window is in proportion to what a run has copied, which bounds the bytes that are read in
 * vain. Threads that share a load swap its order a little, and a loader may skip small tensors.
 */
#include "gpuio/preload/run.h"

#include <pthread.h>

#define MAX_RUNS   8
#define MIN_COPIED (4 * MIB)
#define MAX_WINDOW (256 * MIB)
/* How far from the run's end a copy may start, at least and at most. */
#define MIN_REACH (256 * KIB)
#define MAX_REACH (512 * MIB)
/* Older copies count for less, so that a run which turns sparse ends soon. */
#define HISTORY GIB

struct run {
	dev_t dev;
	ino_t ino;
	uint64_t end;	     /* of its furthest copy */
	uint64_t window_end; /* of its furthest window */
	uint64_t copied, skipped;
	uint64_t used_at;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct run runs[MAX_RUNS];

/* Behind the end, only a copy that could fill a gap belongs to the run. */
static bool continues(const struct run *run, const struct mapping *mapping, size_t size)
{
	uint64_t reach = MIN(MAX(MAX(run->copied / 2, 2 * size), MIN_REACH), MAX_REACH);

	if (run->dev != mapping->file.dev || run->ino != mapping->file.ino)
		return false;
	if (mapping->offset >= run->end)
		return mapping->offset - run->end <= reach;
	return run->end - mapping->offset <= MAX_REACH && size <= run->skipped;
}

static void extend(struct run *run, uint64_t offset, size_t size, struct run_advice *advice)
{
	bool late = offset < run->end;

	advice->expected = !late && offset < run->window_end;
	run->skipped = late ? run->skipped - size : run->skipped + (offset - run->end);
	run->end = MAX(run->end, offset + size);
	run->copied += size;
	if (run->copied > HISTORY) {
		run->copied /= 2;
		run->skipped /= 2;
	}
	advice->in_run = run->copied >= MIN_COPIED && run->skipped < run->copied / 2;
	if (late)
		return;
	advice->window = advice->in_run ? MIN(MAX(run->copied, 3 * size), MAX_WINDOW) : 0;
	run->window_end = advice->in_run ? run->end + advice->window : 0;
}

struct run_advice run_extend(const struct mapping *mapping, size_t size)
{
	struct run *run = NULL, *oldest = runs;
	struct run_advice advice = { 0 };
	uint64_t now;

	pthread_mutex_lock(&lock);
	now = now_ns();
	for (struct run *each = runs; each < runs + MAX_RUNS; each++) {
		if (each->used_at < oldest->used_at)
			oldest = each;
		if (now - each->used_at >= RUN_IDLE_NS)
			continue;
		advice.in_series = true;
		if (continues(each, mapping, size) && (!run || each->used_at > run->used_at))
			run = each;
	}
	if (run) {
		extend(run, mapping->offset, size, &advice);
	} else {
		run = oldest;
		*run = (struct run){ mapping->file.dev, mapping->file.ino, mapping->offset + size,
				     .copied = size };
	}
	run->used_at = now;
	advice.run = run - runs;
	pthread_mutex_unlock(&lock);
	return advice;
}

void run_restart(unsigned run)
{
	pthread_mutex_lock(&lock);
	runs[run].copied = runs[run].skipped = runs[run].window_end = 0;
	pthread_mutex_unlock(&lock);
}
