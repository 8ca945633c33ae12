#include "gpuio/client/batch.h"

#include "gpuio/client/group.h"
#include "gpuio/client/view.h"

/* Groups at a time: while one buffer is being imported, another is being filled. */
#define GROUPS_AT_ONCE 4

int check_offset(size_t size, off_t offset)
{
	if (offset < 0 || !range_fits(offset, size, INT64_MAX))
		return fail(-EINVAL, "no file has %zu bytes at offset %lld", size,
			    (long long)offset);
	return 0;
}

int batch_fail(struct batch *batch, int err)
{
	pthread_mutex_lock(&batch->lock);
	if (!batch->error) {
		batch->error = err;
		error_copy(batch->message, sizeof(batch->message));
	}
	pthread_mutex_unlock(&batch->lock);
	return err;
}

void batch_count(struct batch *batch, const uint64_t *route_bytes, uint64_t reasons,
		 uint64_t daemon_bytes)
{
	pthread_mutex_lock(&batch->lock);
	for (int i = 0; route_bytes && i < GPUIOFS_ROUTES; i++)
		batch->report.route_bytes[i] += route_bytes[i];
	batch->report.reasons |= reasons;
	batch->report.daemon_bytes += daemon_bytes;
	pthread_mutex_unlock(&batch->lock);
}

static bool is_pending(const struct range *range)
{
	return !range->error && (range->size || range->name);
}

static int by_address(const void *left, const void *right)
{
	const struct range *a = left, *b = right;

	if (is_pending(a) != is_pending(b))
		return is_pending(a) ? -1 : 1;
	return ((uintptr_t)a->ptr > (uintptr_t)b->ptr) - ((uintptr_t)a->ptr < (uintptr_t)b->ptr);
}

/* Returns how many there are to move, which then come first. */
static size_t sort_ranges(struct range *ranges, size_t count)
{
	for (size_t i = 1; i < count; i++) {
		if (by_address(&ranges[i - 1], &ranges[i]) > 0) {
			qsort(ranges, count, sizeof(*ranges), by_address);
			break;
		}
	}
	while (count && !is_pending(&ranges[count - 1]))
		count--;
	return count;
}

struct groups {
	struct work work;
	struct group *all;
	size_t count;
	atomic_size_t next;
};

/* Memory that stays in this process needs no group for each allocation. */
static bool joins(const struct group *last, const struct buffer_ref *buffer)
{
	const struct memory *a = &last->buffer.memory, *b = &buffer->memory;

	return !last->buffer.exported && !last->buffer.registration && !buffer->exported &&
	       !buffer->registration && a->device == b->device && a->kind == b->kind &&
	       (!last->batch->file->mount_id ||
		(a->kind != MEMORY_DEVICE && a->kind != MEMORY_VMM));
}

static void form_groups(struct batch *batch, struct range *ranges, size_t count,
			struct groups *groups)
{
	struct group *last = NULL;

	for (struct range *range = ranges; range < ranges + count; range++) {
		struct buffer_ref buffer;
		int err = batch->write ? 0 : view_check_writable(range->ptr, range->size);

		if (!err && last && buffer_covers(&last->buffer, range->ptr, range->size)) {
			last->count++;
		} else if (err || (err = buffer_get(range->ptr, range->size, &buffer))) {
			range->error = batch_fail(batch, err);
			last = NULL;
		} else if (last && joins(last, &buffer)) {
			range->allocation = buffer_on_host(&buffer) ? NULL : buffer.memory.base;
			last->count++;
		} else {
			last = &groups->all[groups->count++];
			*last = (struct group){ batch, buffer, range, 1 };
		}
	}
}

static void run_groups(struct work *work)
{
	struct groups *groups = container_of(work, struct groups, work);
	size_t i;

	while ((i = groups->next++) < groups->count) {
		group_run(&groups->all[i]);
		buffer_put(&groups->all[i].buffer);
	}
}

void batch_run(struct batch *batch, struct range *ranges, size_t count)
{
	struct groups groups = { .work.run = run_groups };
	size_t pending = sort_ranges(ranges, count);
	struct group only;

	groups.all = pending > 1 ? reallocarray(NULL, pending, sizeof(struct group)) : &only;
	if (!groups.all) {
		for (size_t i = 0; i < pending; i++)
			ranges[i].error = batch_fail(batch, out_of_memory());
		return;
	}
	form_groups(batch, ranges, pending, &groups);
	if (groups.count > 1)
		workqueue_recruit(context_workers(), &groups.work,
				  MIN(groups.count, GROUPS_AT_ONCE) - 1);
	run_groups(&groups.work);
	if (groups.count > 1)
		workqueue_withdraw(context_workers(), &groups.work);
	if (groups.all != &only)
		free(groups.all);
	for (size_t i = 0; i < count; i++)
		batch->report.done += ranges[i].done;
}
