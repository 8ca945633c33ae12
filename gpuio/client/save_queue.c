#include "gpuio/client/save_queue.h"

#include <inttypes.h>
#include <utlist.h>

#include "gpuio/client/exit.h"
#include "gpuio/client/stream.h"

/* The buffers of one call. */
struct addition {
	struct saver *saver; /* NULL until it is queued, and once it is dropped */
	struct save_spans list;
	size_t claimed, finished; /* spans */
	unsigned holds;		  /* the saver's, and that of a pending stream callback */
	bool ready, failed;	  /* the stream has reached it; its earlier work failed */

	void *stream;
	struct device *device; /* the stream's */
	struct addition *prev, *next;
};

/* Here and below, "with the lock" means the context's. */
static void release(struct addition *addition)
{
	if (!--addition->holds)
		free(addition);
}

/* With the lock; drops it meanwhile. */
static void drop(struct saver *saver, struct addition *addition)
{
	DL_DELETE(saver->additions, addition);
	addition->saver = NULL;
	context_unlock();
	save_spans_put(&addition->list);
	context_lock();
	release(addition);
}

static bool share_a_name(const struct saver *a, const struct saver *b)
{
	return a != b && a->directory.dev == b->directory.dev &&
	       a->directory.ino == b->directory.ino && !strcmp(a->name, b->name);
}

/* With the lock. Whether an earlier commit to the same name is still to come. */
static bool is_behind(const struct saver *saver)
{
	for (const struct saver *other = context.savers; other; other = other->hh.next)
		if ((other->commit == COMMIT_WANTED || other->commit == COMMIT_RUNNING) &&
		    !other->failure.error && share_a_name(saver, other) &&
		    (!saver->commit || other->commit_number < saver->commit_number))
			return true;
	return false;
}

/* With the lock. The spans of a block must arrive in order, so it has one worker at a time. */
static struct addition *claimable(const struct saver *saver)
{
	struct addition *addition = saver->additions;

	/* An in-place save may start writing before its commit, so it must wait its turn now. */
	if (saver->in_place && is_behind(saver))
		return NULL;
	while (addition && addition->ready && addition->claimed == addition->list.count)
		addition = addition->next;
	return addition && addition->ready && !saver->block_open && !saver->failure.error ? addition
											  : NULL;
}

static void run(struct work *work);

/* With the lock. Starts one more worker. False if none is running and none can start. */
static bool start_worker(struct saver *saver)
{
	bool any = false;

	for (struct save_worker *worker = saver->workers; worker < saver->workers + SAVE_WORKERS;
	     worker++) {
		if (!worker->busy) {
			worker->work = (struct work){ .run = run };
			worker->busy = !workqueue_submit(saver->queue, &worker->work);
			return any || worker->busy;
		}
		any = true;
	}
	return true;
}

static void start_worker_or_fail(struct saver *saver)
{
	if (!start_worker(saver))
		failure_keep(&saver->failure, fail(-EAGAIN, "cannot start a thread for the save"));
}

/* With the lock. Wakes the saves that waited for this one's commit, which has run or never will. */
static void wake_later_saves(const struct saver *saver)
{
	for (struct saver *other = context.savers; other; other = other->hh.next)
		if (other->commit <= COMMIT_WANTED && !other->failure.error &&
		    share_a_name(saver, other))
			start_worker_or_fail(other);
}

/* With the lock; drops it meanwhile. Copies as much of @addition as lies in one block. */
static void copy_next(struct save_worker *worker, struct addition *addition)
{
	struct save_span *spans = &addition->list.spans[addition->claimed];
	struct saver *saver = worker->saver;
	uint64_t offset = saver->claimed, size;
	size_t count = 0;
	bool leaves_open;
	int err;

	do
		saver->claimed += spans[count++].size;
	while (++addition->claimed < addition->list.count && saver->claimed % SAVE_BLOCK_SIZE);
	size = saver->claimed - offset;
	saver->block_open = leaves_open = saver->claimed % SAVE_BLOCK_SIZE;
	if (claimable(saver))
		start_worker(saver);
	context_unlock();
	err = saver->ops->copy(worker, spans, count);
	context_lock();
	failure_keep(&saver->failure, err);
	saver->block_open &= !leaves_open;
	addition->finished += count;
	if (addition->finished == addition->list.count)
		drop(saver, addition);
	saver->copied += err ? 0 : size;
}

/* With the lock; drops it meanwhile. */
static void commit(struct saver *saver)
{
	int err;

	saver->commit = COMMIT_RUNNING;
	context_unlock();
	err = saver->ops->commit(saver);
	context_lock();
	failure_keep(&saver->failure, err);
	saver->commit = COMMIT_DONE;
	wake_later_saves(saver);
	context_wake();
	context_unlock();
	if (saver->ops->put_staging)
		saver->ops->put_staging(saver);
	context_lock();
}

/* With the lock; drops it meanwhile. Also ends the copies that are waiting for memory. */
static void abandon(struct saver *saver)
{
	if (saver->abandoned)
		return;
	saver->abandoned = true;
	wake_later_saves(saver);
	context_unlock();
	saver->ops->abandon(saver);
	context_lock();
}

static void run(struct work *work)
{
	struct save_worker *worker = container_of(work, struct save_worker, work);
	struct saver *saver = worker->saver;
	struct addition *addition;

	context_lock();
	while ((addition = claimable(saver)))
		copy_next(worker, addition);
	if (!saver->failure.error && saver->commit == COMMIT_WANTED &&
	    saver->copied == saver->size && !is_behind(saver))
		commit(saver);
	if (saver->failure.error)
		abandon(saver);
	worker->busy = false;
	context_wake();
	context_unlock();
}

void save_queue_init(struct saver *saver, struct workqueue *queue)
{
	saver->queue = queue;
	for (int i = 0; i < SAVE_WORKERS; i++)
		saver->workers[i].saver = saver;
}

/* With the lock. For an addition that is both queued and ready, whichever came last. */
static void start(const struct addition *addition)
{
	if (addition->failed)
		failure_keep(&addition->saver->failure,
			     fail(-EIO, "earlier work on the stream has failed"));
	start_worker_or_fail(addition->saver);
}

static void reached(void *arg, bool failed)
{
	struct addition *addition = arg;

	context_lock();
	addition->ready = true;
	addition->failed = failed;
	if (addition->saver)
		start(addition);
	release(addition);
	context_wake();
	context_unlock();
}

static int queue_on_stream(void *arg)
{
	struct addition *addition = arg;

	return addition->device->ops->stream_call(addition->stream, reached, addition);
}

static int follow_stream(struct addition *addition, const struct save_stream *after)
{
	int err = stream_choose_device(addition->list.first_gpu, after->flags, &addition->device);

	if (err)
		return err;
	addition->stream = after->stream;
	addition->holds++;
	err = stream_queue(addition->device, after->stream, queue_on_stream, addition);
	if (err)
		addition->holds--;
	return err;
}

/* With the lock. After the commit, save_queue_wait() reports a failure, once no copy is running. */
static int check_state(const struct saver *saver, bool committed)
{
	if (!committed && saver->failure.error)
		return failure_recall(&saver->failure);
	if (saver->failure.error || committed == (saver->commit != COMMIT_NONE))
		return 0;
	return fail(-EINVAL, "the save is %s", committed ? "not committed" : "committed already");
}

int save_queue_check(struct saver *saver, bool committed)
{
	int err;

	context_lock();
	err = check_state(saver, committed);
	context_unlock();
	return err;
}

/* With the lock. */
static int check_room(const struct saver *saver, uint64_t size)
{
	if (size > saver->size - saver->added)
		return fail(-EINVAL,
			    "the buffers have %" PRIu64 " bytes, and the save lacks only %" PRIu64,
			    size, saver->size - saver->added);
	return 0;
}

/* With the lock. */
static void enqueue(struct saver *saver, struct addition *addition, const struct iovec *buffers)
{
	addition->saver = saver;
	save_spans_place(&addition->list, buffers, saver->added);
	saver->added += addition->list.size;
	saver->series = saver->series ?: addition->list.series;
	DL_APPEND(saver->additions, addition);
	if (addition->ready)
		start(addition);
}

int save_queue_add(struct saver *saver, const struct iovec *buffers, size_t count,
		   const struct save_stream *after)
{
	struct addition *addition = calloc(1, sizeof(*addition));
	bool queued;
	int err;

	if (!addition)
		return out_of_memory();
	addition->holds = 1;
	addition->ready = !after;
	err = save_spans_take(&addition->list, buffers, count, saver->size);
	if (addition->list.first_gpu)
		exit_watch();
	if (!err && after && addition->list.size)
		err = follow_stream(addition, after);
	context_lock();
	err = err ?: check_state(saver, false) ?: check_room(saver, addition->list.size);
	queued = !err && addition->list.size;
	if (queued)
		enqueue(saver, addition, buffers);
	context_unlock();
	if (queued)
		return 0;
	save_spans_put(&addition->list);
	context_lock();
	release(addition);
	context_unlock();
	return err;
}

int save_queue_commit(struct saver *saver)
{
	static uint64_t commits;
	int err;

	context_lock();
	err = failure_recall(&saver->failure);
	if (!err && saver->added != saver->size)
		err = fail(-EINVAL, "the save has only %" PRIu64 " of its %" PRIu64 " bytes",
			   saver->added, saver->size);
	if (!err && !saver->commit) {
		saver->commit = COMMIT_WANTED;
		saver->commit_number = ++commits;
		start_worker_or_fail(saver);
	}
	context_unlock();
	return err;
}

/* With the lock. */
static bool is_copied(const struct saver *saver)
{
	if (saver->failure.error)
		return saver_is_idle(saver);
	return saver->commit ? saver->commit == COMMIT_DONE : saver->copied == saver->added;
}

int save_queue_wait(struct saver *saver, uint64_t deadline)
{
	int err;

	context_lock();
	while (!is_copied(saver) && context_wait_until(deadline))
		;
	err = is_copied(saver) ? failure_recall(&saver->failure)
			       : fail(-EINPROGRESS, "the save's buffers are still being copied");
	context_unlock();
	return err;
}

int save_queue_fail(struct saver *saver, int err)
{
	context_lock();
	failure_keep(&saver->failure, err);
	abandon(saver);
	err = failure_recall(&saver->failure);
	context_unlock();
	return err;
}

int save_queue_abandon(struct saver *saver)
{
	bool late;

	context_lock();
	while (saver->commit == COMMIT_RUNNING)
		context_wait();
	late = saver->commit == COMMIT_DONE && !saver->failure.error;
	if (!late) {
		failure_keep(&saver->failure, fail(-ECANCELED, "the save was abandoned"));
		abandon(saver);
		context_wake();
	}
	while (!late && !saver_is_idle(saver))
		context_wait();
	context_unlock();
	return late ? fail(-EALREADY, "the save is committed, and goes on") : 0;
}

void save_queue_stop(struct saver *saver)
{
	struct addition *addition, *next;

	context_lock();
	failure_keep(&saver->failure, fail(-ECANCELED, "the save was closed"));
	/* A stream that reaches one of these from now on must start no worker. */
	DL_FOREACH(saver->additions, addition)
		addition->saver = NULL;
	abandon(saver);
	while (!saver_is_idle(saver))
		context_wait();
	DL_FOREACH_SAFE(saver->additions, addition, next)
		drop(saver, addition);
	context_unlock();
}
