#include "gpuio/route/crew.h"

#include <stdatomic.h>
#include <utlist.h>

#include "gpuio/util/base.h"
#include "gpuio/util/thread.h"
#include "gpuio/util/wait.h"

#define MAX_THREADS 48
#define LINGER_NS   (10 * NS_PER_S)
/* Brief tasks that come closer together than this are worth polling for. */
#define STREAK_NS NS_PER_MS

/* The last thread to rest is the first to be woken, while its caches are still warm. */
struct sleeper {
	pthread_cond_t wake;
	atomic_bool woken;
	bool in_streak;
	uint64_t poll_until;
	struct sleeper *prev, *next;
};

static struct crew {
	pthread_mutex_t lock;
	pthread_cond_t helper_left;
	struct crew_task *tasks; /* those that want more helpers */
	struct sleeper *sleepers;
	unsigned threads;
	unsigned needing[CREW_NEEDS]; /* owners and helpers */
} crew = { .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP, .helper_left = PTHREAD_COND_INITIALIZER };

static void poll_for_task(const struct sleeper *self)
{
	pthread_mutex_unlock(&crew.lock);
	while (!self->woken && keep_polling(self->poll_until))
		;
	pthread_mutex_lock(&crew.lock);
}

static bool wait_for_task(struct sleeper *self)
{
	uint64_t began = now_ns();

	self->woken = false;
	DL_PREPEND(crew.sleepers, self);
	if (self->in_streak && self->poll_until > began)
		poll_for_task(self);
	while (!self->woken && cond_wait_until(&self->wake, &crew.lock, began + LINGER_NS))
		;
	self->in_streak = now_ns() - began < STREAK_NS;
	if (!self->woken)
		DL_DELETE(crew.sleepers, self);
	return self->woken;
}

static bool may_join(const struct crew_task *task)
{
	unsigned most = task->need == CREW_DISK ? CREW_DISK_QUEUE : processor_count();

	return !task->need || crew.needing[task->need] < most;
}

static struct crew_task *next_task(void)
{
	struct crew_task *task = crew.tasks;

	while (task && !may_join(task))
		task = task->next;
	return task;
}

static void help_once(struct sleeper *self, struct crew_task *task)
{
	uint64_t began = now_ns();
	enum crew_need need = task->need;

	/* To the back of the line, so that tasks share the threads. */
	DL_DELETE(crew.tasks, task);
	if (--task->wanted)
		DL_APPEND(crew.tasks, task);
	task->active++;
	crew.needing[need]++;
	pthread_mutex_unlock(&crew.lock);

	task->help(task);
	self->poll_until = task->brief ? poll_deadline(began) : 0;

	pthread_mutex_lock(&crew.lock);
	crew.needing[need]--;
	if (!--task->active)
		pthread_cond_broadcast(&crew.helper_left);
}

static void *serve(UNUSED void *arg)
{
	struct sleeper self = { .wake = PTHREAD_COND_INITIALIZER };
	struct crew_task *task;

	pthread_setname_np(pthread_self(), "gpuiofs-crew");
	pthread_mutex_lock(&crew.lock);
	do {
		while ((task = next_task()))
			help_once(&self, task);
	} while (wait_for_task(&self));
	crew.threads--;
	pthread_mutex_unlock(&crew.lock);
	return NULL;
}

static void summon(void)
{
	struct sleeper *sleeper = crew.sleepers;

	if (sleeper) {
		DL_DELETE(crew.sleepers, sleeper);
		sleeper->woken = true;
		pthread_cond_signal(&sleeper->wake);
	} else if (crew.threads < MAX_THREADS && !thread_start(serve, NULL)) {
		crew.threads++;
	}
}

void crew_recruit(struct crew_task *task, unsigned count)
{
	/* No more than @count in all: early helpers may be done before the last is called. */
	for (unsigned i = 0; i < count; i++) {
		task->recruited = true;
		pthread_mutex_lock(&crew.lock);
		if (task->wanted + task->active < count) {
			if (!task->wanted++)
				DL_APPEND(crew.tasks, task);
			if (may_join(task))
				summon();
		}
		pthread_mutex_unlock(&crew.lock);
	}
}

void crew_recruit_for(struct crew_task *task, unsigned count, enum crew_need need)
{
	if (need && !task->need) {
		pthread_mutex_lock(&crew.lock);
		crew.needing[need]++;
		task->need = need;
		task->recruited = true;
		pthread_mutex_unlock(&crew.lock);
	}
	crew_recruit(task, count);
}

void crew_dismiss(struct crew_task *task)
{
	if (!task->recruited)
		return;
	pthread_mutex_lock(&crew.lock);
	if (task->wanted)
		DL_DELETE(crew.tasks, task);
	task->wanted = 0;
	if (task->need) {
		crew.needing[task->need]--;
		if (next_task())
			summon();
	}
	while (task->active)
		pthread_cond_wait(&crew.helper_left, &crew.lock);
	pthread_mutex_unlock(&crew.lock);
}

void crew_forget(void)
{
	crew = (struct crew){ .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
			      .helper_left = PTHREAD_COND_INITIALIZER };
}
