#include "fs/gpu/workers.h"

#include <stdatomic.h>
#include <utlist.h>

#include "gpuio/util/numa.h"

#define THREADS_PER_USER 8
#define STOP_GRACE_NS	 (2 * NS_PER_S)

struct workers {
	uid_t uid;
	atomic_uint waiting;
	struct workqueue queue;
	struct workers *next;
};

static struct workers *users; /* under gpu.lock */

/* A queue cannot be freed by its own last thread, so that is left to the next new user. */
static void free_unused(void)
{
	struct workers *user, *next;

	LL_FOREACH_SAFE(users, user, next) {
		if (workqueue_stop(&user->queue, 0)) {
			LL_DELETE(users, user);
			free(user);
		}
	}
}

static struct workers *workers_of(uid_t uid)
{
	struct workers *user;

	LL_SEARCH_SCALAR(users, user, uid, uid);
	if (user)
		return user;
	if (!gpu.stopping)
		free_unused();
	user = calloc(1, sizeof(*user));
	if (user) {
		user->uid = uid;
		workqueue_init(&user->queue, "gpuiofs-user", THREADS_PER_USER, NUMA_ANY);
		LL_PREPEND(users, user);
	}
	return user;
}

static void run_step(struct work *work)
{
	struct call *call = container_of(work, struct call, work);

	call->workers->waiting--;
	call->step(call);
}

static int enqueue(struct call *call, bool must)
{
	struct workers *user = workers_of(call->caller.uid);
	int err;

	if (!user)
		return daemon_out_of_memory();
	if (!must && user->waiting >= MAX_CALLS)
		return fail(-EAGAIN, "this user has %d requests waiting already", MAX_CALLS);
	call->workers = user;
	user->waiting++;
	err = workqueue_submit(&user->queue, &call->work);
	if (err)
		user->waiting--;
	return err;
}

int workers_submit(struct call *call, void (*step)(struct call *call), bool must)
{
	int err;

	call->work = (struct work){ .run = run_step };
	call->step = step;
	gpu_lock();
	err = enqueue(call, must);
	gpu_unlock();
	return err;
}

/* No queue is freed once gpu.stopping is set, and a step submits only to its own. */
bool workers_stop(void)
{
	uint64_t deadline = now_ns() + STOP_GRACE_NS;
	struct workers *user;

	gpu_lock();
	user = users;
	gpu_unlock();
	while (user && workqueue_stop(&user->queue, deadline))
		user = user->next;
	return !user;
}
