/* A batch is a queue of libgpuiofs with a fixed number of slots. */
#include <uthash.h>
#include <utlist.h>

#include "gpuio/compat/context.h"
#include "gpuio/compat/parameters.h"
#include "gpuio/compat/stats.h"
#include "gpuio/compat/transfer.h"

/* A request, from its submission until its event is fetched. */
struct slot {
	void *cookie;
	enum gpuiofs_op op;
	uint64_t start;
	struct slot *next;
};

struct batch {
	uintptr_t handle;
	struct gpuiofs_queue *queue;
	unsigned users; /* calls in progress */
	UT_hash_handle hh;
	struct slot *vacant;
	unsigned vacant_count;
	struct slot slots[];
};

static uintptr_t created;

/* With the lock held. */
static struct batch *find(hipFileBatchHandle_t handle)
{
	struct batch *batch;

	HASH_FIND_PTR(context.batches, &handle, batch);
	return batch;
}

static struct batch *batch_get(hipFileBatchHandle_t handle)
{
	struct batch *batch;

	context_lock();
	batch = find(handle);
	if (batch)
		batch->users++;
	context_unlock();
	return batch;
}

static void batch_put(struct batch *batch)
{
	context_lock();
	if (!--batch->users)
		context_wake();
	context_unlock();
}

/* With the lock held. */
static void vacate(struct batch *batch, struct slot *slot)
{
	LL_PREPEND(batch->vacant, slot);
	batch->vacant_count++;
}

static int set_up(hipFileBatchHandle_t *out, unsigned size)
{
	struct batch *batch;

	if (!out || !size || size > MAX(dialect.batch_size, parameters_batch_size()))
		return hipFileInvalidValue;
	batch = calloc(1, sizeof(*batch) + size * sizeof(*batch->slots));
	if (!batch || gpuiofs_queue_create(0, &batch->queue)) {
		free(batch);
		return hipFileInternalError;
	}
	context_lock();
	for (unsigned i = 0; i < size; i++)
		vacate(batch, &batch->slots[i]);
	/* Never reused, and unlike any address, file handle or batch of the other library. */
	batch->handle = ((uintptr_t)dialect.runtime << 52) + ++created;
	HASH_ADD(hh, context.batches, handle, sizeof(batch->handle), batch);
	*out = (hipFileBatchHandle_t)batch->handle;
	context_unlock();
	return 0;
}

hipFileError_t API(BatchIOSetUp)(hipFileBatchHandle_t *batch, unsigned max_nr)
{
	return stats_call(COUNTER(batch_setup_ops), set_up(batch, max_nr));
}

static int translate(const hipFileIOParams_t *params, struct gpuiofs_request *out)
{
	struct transfer transfer = {
		.file = params->fh,
		.op = params->opcode == hipFileBatchWrite ? GPUIOFS_OP_WRITE : GPUIOFS_OP_READ,
		.base = params->u.batch.devPtr_base,
		.size = params->u.batch.size,
		.file_offset = params->u.batch.file_offset,
		.buffer_offset = params->u.batch.devPtr_offset,
	};
	int err = transfer_check(&transfer);

	if (params->mode != hipFileBatch || params->opcode > hipFileBatchWrite)
		return hipFileInvalidValue;
	if (err)
		return err == transfer_overrun(&transfer) ? dialect.past_in_batch : err;
	*out = transfer_request(&transfer, 0);
	return 0;
}

/* Gives each request a slot, whose index is its cookie in the queue. */
static bool occupy(struct batch *batch, const hipFileIOParams_t *params,
		   struct gpuiofs_request *requests, unsigned count, uint64_t start)
{
	bool fits;

	context_lock();
	fits = count <= batch->vacant_count;
	for (unsigned i = 0; fits && i < count; i++) {
		struct slot *slot = batch->vacant;

		batch->vacant = slot->next;
		batch->vacant_count--;
		*slot = (struct slot){ params[i].cookie, requests[i].op, start, NULL };
		requests[i].cookie = slot - batch->slots;
	}
	context_unlock();
	return fits;
}

/* All the requests or none. */
static int submit(struct batch *batch, const hipFileIOParams_t *params, unsigned count,
		  uint64_t start)
{
	struct gpuiofs_request requests[BATCH_SIZE_MAX];
	int err = count && params ? 0 : hipFileInvalidValue;

	if (count > BATCH_SIZE_MAX)
		return hipFileBatchFull;
	for (unsigned i = 0; i < count && !err; i++)
		err = translate(&params[i], &requests[i]);
	if (err)
		return err;
	if (!occupy(batch, params, requests, count, start))
		return hipFileBatchFull;
	err = gpuiofs_queue_submit(batch->queue, requests, count);
	if (!err)
		return 0;

	context_lock();
	for (unsigned i = 0; i < count; i++)
		vacate(batch, &batch->slots[requests[i].cookie]);
	context_unlock();
	return err == -EBADF ? hipFileHandleNotRegistered : hipFileBatchSubmitFailed;
}

hipFileError_t API(BatchIOSubmit)(hipFileBatchHandle_t batch, unsigned nr,
				  hipFileIOParams_t *params, unsigned flags UNUSED)
{
	uint64_t start = stats_start();
	struct batch *found = batch_get(batch);
	int err = found ? submit(found, params, nr, start) : dialect.bad_submit;

	if (found)
		batch_put(found);
	stats_submission(nr, !err, start);
	return status(err);
}

static hipFileIOEvents_t event_of(const struct slot *slot, ssize_t result)
{
	if (result == -ECANCELED)
		return (hipFileIOEvents_t){ slot->cookie, hipFileCanceled, 0 };
	return (hipFileIOEvents_t){ slot->cookie, result < 0 ? hipFileFailed : hipFileComplete,
				    result };
}

/* Returns how many events it stored. */
static unsigned reap(struct batch *batch, hipFileIOEvents_t *events, unsigned min, unsigned max,
		     int64_t timeout_ns)
{
	struct gpuiofs_completion done[BATCH_SIZE_MAX];
	ssize_t count = gpuiofs_queue_reap(batch->queue, done, MIN(min, BATCH_SIZE_MAX),
					   MIN(max, BATCH_SIZE_MAX), timeout_ns);

	context_lock();
	for (ssize_t i = 0; i < count; i++) {
		struct slot *slot = &batch->slots[done[i].cookie];

		events[i] = event_of(slot, done[i].result);
		stats_completion(slot->op, done[i].result, slot->start);
		vacate(batch, slot);
	}
	context_unlock();
	return MAX(count, 0);
}

static bool is_timeout(const struct timespec *timeout)
{
	return !timeout || (timeout->tv_sec >= 0 && timeout->tv_nsec >= 0);
}

/* Negative for a wait of centuries. */
static int64_t nanoseconds(const struct timespec *timeout)
{
	int64_t ns;

	if (!timeout || __builtin_mul_overflow(timeout->tv_sec, NS_PER_S, &ns) ||
	    __builtin_add_overflow(ns, timeout->tv_nsec, &ns))
		return -1;
	return ns;
}

hipFileError_t API(BatchIOGetStatus)(hipFileBatchHandle_t batch, unsigned min_nr, unsigned *nr,
				     hipFileIOEvents_t *events, struct timespec *timeout)
{
	bool valid = nr && *nr && min_nr <= *nr && events && is_timeout(timeout);
	struct batch *found = valid ? batch_get(batch) : NULL;

	if (!found)
		return status(valid ? dialect.bad_status : hipFileInvalidValue);
	*nr = reap(found, events, min_nr, *nr, nanoseconds(timeout));
	batch_put(found);
	return status(hipFileSuccess);
}

hipFileError_t API(BatchIOCancel)(hipFileBatchHandle_t batch)
{
	struct batch *found = batch_get(batch);
	hipFileIOEvents_t discarded[BATCH_SIZE_MAX];

	if (!found)
		return stats_call(COUNTER(batch_cancel_ops), hipFileInvalidValue);
	gpuiofs_queue_cancel(found->queue, 0, GPUIOFS_CANCEL_ALL);
	if (dialect.cancel_discards)
		reap(found, discarded, BATCH_SIZE_MAX, BATCH_SIZE_MAX, -1);
	batch_put(found);
	return stats_call(COUNTER(batch_cancel_ops), 0);
}

void API(BatchIODestroy)(hipFileBatchHandle_t batch)
{
	struct batch *found;

	context_lock();
	found = find(batch);
	if (found) {
		HASH_DEL(context.batches, found);
		/* This hastens a call that waits for events. */
		gpuiofs_queue_cancel(found->queue, 0, GPUIOFS_CANCEL_ALL);
		while (found->users)
			context_wait();
	}
	context_unlock();
	stats_call(COUNTER(batch_destroy_ops), found ? 0 : hipFileInvalidValue);
	if (found)
		gpuiofs_queue_destroy(found->queue);
	free(found);
}
