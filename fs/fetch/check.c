#include "fs/fetch/check.h"

#include "fs/quota.h"
#include "gpuio/util/base.h"
#include "gpuio/util/numa.h"

static struct workqueue threads;

/* Each request may have a thread, so that checks that hang delay no other. */
static void start_once(void)
{
	workqueue_init(&threads, "gpuiofs-check", quota_requests(), NUMA_ANY);
}

static void run(struct work *work)
{
	struct check *check = container_of(work, struct check, work);

	check->answered = !backing_stat_fresh(check->fd, &check->stat);
}

void check_begin(struct check *check, int fd)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, start_once);
	*check = (struct check){ .work.run = run, .fd = fd };
	workqueue_recruit(&threads, &check->work, 1);
}

bool check_end(struct check *check, struct backing_stat *out)
{
	workqueue_withdraw(&threads, &check->work);
	if (check->answered)
		*out = check->stat;
	return check->answered;
}
