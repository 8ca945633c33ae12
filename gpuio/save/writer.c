#include "gpuio/save/writer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <utlist.h>

#include "gpuio/util/wait.h"

/* In blocks. The disk idles between batches, but a batch frees its memory only when it ends. */
#define MAX_BATCH 16

#define MIN_POLL_NS (2 * NS_PER_MS)
#define MAX_POLL_NS (500 * NS_PER_MS)

/* A step is called with the lock held, and releases it meanwhile. */
typedef int step_function(struct save *save);

static bool is_ready(const struct save_block *block, uint64_t offset)
{
	return block && block->offset == offset && block->filled == block->memory.size;
}

static void free_blocks(const struct save *save, struct save_block *blocks)
{
	struct save_block *block, *next;

	DL_FOREACH_SAFE(blocks, block, next) {
		if (block->memory.address)
			save->hooks->put(&block->memory);
		free(block);
	}
}

static int write_blocks(struct save *save)
{
	bool kept = save->blocks->memory.kept;
	struct save_block *block, *batch = NULL;
	struct range ranges[MAX_BATCH];
	uint64_t end = save->written;
	size_t count = 0;
	int err;

	for (block = save->blocks;
	     count < MAX_BATCH && is_ready(block, end) && block->memory.kept == kept;
	     block = block->next) {
		ranges[count++] =
			(struct range){ block->memory.address, end, block->memory.size, .done = 0 };
		end += block->memory.size;
	}
	save_unlock();
	err = target_write(&save->target, ranges, count, kept);
	if (!err && save->hooks->written)
		save->hooks->written(save->owner, end);
	save_lock();
	if (err)
		return err;
	while ((block = save->blocks) && block->offset < end) {
		DL_DELETE(save->blocks, block);
		DL_APPEND(batch, block);
	}
	save->written = end;
	save_unlock();
	free_blocks(save, batch);
	save_lock();
	return 0;
}

static int flush(struct save *save)
{
	int err;

	save_unlock();
	err = target_flush(&save->target);
	save_lock();
	save->flushed = true;
	return err;
}

static int await_file(struct save *save, const struct condition *file)
{
	uint64_t began = now_ns();

	for (;;) {
		uint64_t waited = now_ns() - began;
		uint64_t pause = poll_pause(waited, MIN_POLL_NS, MAX_POLL_NS), until;
		bool found;

		save_unlock();
		found = target_has_neighbour(&save->target, file->name, file->size);
		save_lock();
		if (found || save->failure.error)
			return 0;
		if (waited >= file->timeout_ns)
			return fail(-ETIMEDOUT,
				    "it follows %s, of %" PRIu64
				    " bytes, which has not appeared in %" PRIu64 " s",
				    file->name, file->size, waited / NS_PER_S);
		for (until = now_ns() + pause; !save->failure.error && saves_wait(until);)
			;
	}
}

static int examine_old(struct save *save)
{
	const struct target *target = &save->target;
	struct stat old;
	bool found;

	save_unlock();
	found = target_stat(target, &old);
	if (found && !target->unnamed && save->hooks->replacing)
		save->hooks->replacing(&old);
	save_lock();
	if (found && saves.orphaned && ns_of(old.st_mtim) >= save->committed_at &&
	    ns_of(old.st_mtim) != target->old_mtime_ns)
		return fail(-ECANCELED, "a newer file has taken its name");
	return 0;
}

static int check_conditions(struct save *save)
{
	const struct condition *condition;
	int err = 0;

	LL_FOREACH(save->conditions, condition)
		if (condition->earlier && condition->earlier->failure.error)
			return fail(-ECANCELED, "it follows %s, which failed: %s",
				    condition->earlier->target.name,
				    condition->earlier->failure.message);
	LL_FOREACH(save->conditions, condition)
		if (!condition->earlier && (err = await_file(save, condition)))
			break;
	err = err ?: save->failure.error ?: examine_old(save);
	save->cleared = true;
	return err;
}

/* Names the file, and tells later saves to that name which file they will replace. */
static int publish(struct save *save)
{
	struct save *other;
	struct stat new;
	bool found;
	int err;

	save_unlock();
	err = target_publish(&save->target, save->hooks->sealed, save->owner);
	found = target_stat(&save->target, &new);
	save_lock();
	DL_FOREACH(saves.pending, other)
		if (found && target_same_name(&other->target, &save->target))
			other->target.old_mtime_ns = ns_of(new.st_mtim);
	return err;
}

static void wake_all(void);

static int end(struct save *save)
{
	struct save_block *unwritten = save->blocks;
	struct condition *condition, *next;

	save->blocks = NULL;
	if (!save->failure.error)
		save_set_error(save, publish(save));
	save_unlock();
	free_blocks(save, unwritten);
	if (save->failure.error)
		target_discard(&save->target);
	target_close(&save->target);
	if (save->hooks->ended)
		save->hooks->ended(save->owner, failure_recall(&save->failure));
	save_lock();

	LL_FOREACH_SAFE(save->conditions, condition, next) {
		if (condition->earlier)
			save_release(condition->earlier);
		free(condition);
	}
	save->ended = true;
	DL_DELETE(saves.pending, save);
	wake_all();
	return 0;
}

static bool is_behind(const struct save *save)
{
	const struct condition *condition;
	const struct save *other;

	LL_FOREACH(save->conditions, condition)
		if (condition->earlier && !condition->earlier->ended)
			return true;
	DL_FOREACH(saves.pending, other)
		if (other->turn && other->turn < save->turn &&
		    target_same_name(&other->target, &save->target))
			return true;
	return false;
}

static step_function *next_step(const struct save *save)
{
	bool may_write = save->cleared || !save->target.in_place;

	if (save->ended)
		return NULL;
	if (save->failure.error)
		return save->adders ? NULL : end;
	if (may_write && is_ready(save->blocks, save->written))
		return write_blocks;
	if (may_write && !save->flushed)
		return save->committed ? flush : NULL;
	if (!save->cleared)
		return save->turn && !is_behind(save) ? check_conditions : NULL;
	return end;
}

/* Returns the next step, and keeps saves.writing up to date. */
static step_function *note_next_step(struct save *save)
{
	step_function *step = next_step(save);
	bool writing = step == write_blocks;

	saves.writing += writing - save->writing;
	save->writing = writing;
	return step;
}

static void take_steps(struct save *save)
{
	step_function *step;

	while ((step = note_next_step(save))) {
		save_set_error(save, step(save));
		saves_wake();
	}
	save->busy = false;
	if (save->ended)
		save_release(save);
}

static void run(struct work *work)
{
	save_lock();
	take_steps(container_of(work, struct save, work));
	save_unlock();
}

/* False if the save has a step to take, and no worker can be started for it. */
static bool submit(struct save *save)
{
	if (save->busy || !note_next_step(save))
		return true;
	save->busy = true;
	save->work = (struct work){ .run = run };
	return !workqueue_submit(&saves.writers, &save->work);
}

void writer_wake(struct save *save)
{
	if (!submit(save))
		take_steps(save);
}

static void wake_all(void)
{
	struct save *save = saves.pending;

	while (save) {
		if (submit(save)) {
			save = save->next;
		} else {
			take_steps(save);
			save = saves.pending;
		}
	}
}

void writer_demand_room(struct save *save)
{
	if (!save->target.in_place || save->turn || saves.writing ||
	    !is_ready(save->blocks, save->written))
		return;
	save->turn = ++saves.last_turn;
	writer_wake(save);
}
