/*
 * Memory comes in arenas: one memfd, one pinning and one registration each. An arena is cut into
 * slots of one size, a power of two, and a large allocation is an arena with a single slot. The
 * bookkeeping lies outside the arena, where no transfer can overwrite it.
 */
#include "gpuio/client/host_memory.h"

#include <limits.h>
#include <unistd.h>
#include <utlist.h>

#include "gpuio/client/buffer.h"
#include "gpuio/client/intervals.h"

#define MIN_SLOT  64
#define MAX_SLOT  (4 * MIB)
#define GROUPS	  17 /* from MIN_SLOT to MAX_SLOT */
#define MIN_ARENA MIB
#define MAX_ARENA (256 * MIB)

struct slot {
	size_t size; /* as requested; 0 while it is free */
	size_t next_free;
};

struct arena {
	struct interval interval;
	struct shm shm;
	struct exported_buffer exported;
	struct device *pinned_by[DEVICE_KINDS];
	atomic_flag pin_tried[DEVICE_KINDS];
	struct size_group *group; /* NULL for a large allocation */
	size_t slot_size, slot_count, live;
	size_t first_free; /* slot_count if it is full */
	struct arena *prev, *next;
	struct slot slots[];
};

struct size_group {
	struct arena *roomy; /* those with a free slot */
	size_t bytes;	     /* of all its arenas */
};

static struct size_group groups[GROUPS];
static struct intervals arenas;

/* A runtime may come into use after the arena was made. Its refusal costs only speed. */
static void pin(struct arena *arena)
{
	for (int kind = DEVICE_HIP; kind < DEVICE_KINDS; kind++) {
		struct device *device = device_in_use(kind);
		struct device_scope scope;

		if (!device || atomic_flag_test_and_set(&arena->pin_tried[kind]) ||
		    device->ops->enter(device, &scope))
			continue;
		if (!device->ops->pin(arena->shm.base, arena->shm.size, false))
			arena->pinned_by[kind] = device;
		device->ops->leave(&scope);
	}
}

static void arena_destroy(struct arena *arena)
{
	export_withdraw(&arena->exported);
	for (int kind = 0; kind < DEVICE_KINDS; kind++) {
		struct device *device = arena->pinned_by[kind];
		struct device_scope scope;

		if (device && !device->ops->enter(device, &scope)) {
			device->ops->unpin(arena->shm.base);
			device->ops->leave(&scope);
		}
	}
	shm_destroy(&arena->shm);
	free(arena);
}

static int arena_create(struct size_group *group, size_t slot_size, size_t size, struct arena **out)
{
	size_t count = size / slot_size;
	struct arena *arena = calloc(1, sizeof(*arena) + count * sizeof(struct slot));
	int err = arena ? shm_create(size, &arena->shm) : out_of_memory();

	if (err) {
		free(arena);
		return err;
	}
	arena->interval = (struct interval){ arena->shm.base, size };
	export_init_shared(&arena->exported, &arena->shm);
	arena->group = group;
	arena->slot_size = slot_size;
	arena->slot_count = count;
	for (size_t i = 0; i < count; i++)
		arena->slots[i].next_free = i + 1;
	*out = arena;
	return 0;
}

static void *take_slot(struct arena *arena, size_t size)
{
	size_t index = arena->first_free;

	arena->first_free = arena->slots[index].next_free;
	arena->slots[index].size = size;
	if (++arena->live == arena->slot_count && arena->group)
		DL_DELETE(arena->group->roomy, arena);
	return arena->shm.base + index * arena->slot_size;
}

/* Entered and left with the lock held. Each new arena is as large as its group was. */
static int grow(struct size_group *group, size_t slot_size, struct arena **out)
{
	size_t size =
		group ? MIN(MAX(group->bytes, MAX(slot_size, MIN_ARENA)), MAX_ARENA) : slot_size;
	struct arena *arena;
	int err;

	context_unlock();
	err = arena_create(group, slot_size, size, &arena);
	context_lock();
	if (err)
		return err;
	if (intervals_add(&arenas, &arena->interval) != &arena->interval) {
		/* It is neither pinned nor shared yet, so this does not block. */
		arena_destroy(arena);
		return out_of_memory();
	}
	if (group) {
		group->bytes += size;
		DL_PREPEND(group->roomy, arena);
	}
	*out = arena;
	return 0;
}

int gpuiofs_host_alloc(size_t size, unsigned flags, void **out)
{
	DEFER_CANCELLATION();
	struct size_group *group = size <= MAX_SLOT ? groups : NULL;
	size_t slot_size = group ? MIN_SLOT : align_up(size, getpagesize());
	struct arena *arena;
	int err = check_flags(flags, 0);

	if (err)
		return err;
	if (!out || !size)
		return fail(-EINVAL,
			    out ? "cannot allocate 0 bytes" : "the result's address is NULL");
	if (size > SSIZE_MAX / 2)
		return fail(-ENOMEM, "cannot allocate %zu bytes", size);
	for (; group && slot_size < size; slot_size *= 2)
		group++;

	context_lock();
	arena = group ? group->roomy : NULL;
	if (!arena)
		err = grow(group, slot_size, &arena);
	if (!err)
		*out = take_slot(arena, size);
	context_unlock();
	if (!err)
		pin(arena);
	return err;
}

static struct arena *arena_of(const void *ptr)
{
	struct interval *interval = intervals_find(&arenas, ptr, 1);

	return interval ? container_of(interval, struct arena, interval) : NULL;
}

int host_find(const void *ptr, size_t size, struct exported_buffer **out)
{
	struct arena *arena = arena_of(ptr);
	size_t offset, allocated;

	*out = NULL;
	if (!arena)
		return 0;
	offset = (const char *)ptr - arena->shm.base;
	allocated = arena->slots[offset / arena->slot_size].size;
	if (!allocated)
		return fail(-EFAULT, "the buffer at %p has been freed", ptr);
	if (!range_fits(offset % arena->slot_size, size, allocated))
		return fail(-EFAULT,
			    "%zu bytes at %p lie outside the buffer, which has %zu; "
			    "allocate a larger one",
			    size, ptr, allocated);
	*out = &arena->exported;
	return 0;
}

static void give_slot(struct arena *arena, size_t index)
{
	if (arena->live-- == arena->slot_count && arena->group)
		DL_APPEND(arena->group->roomy, arena);
	arena->slots[index] = (struct slot){ .next_free = arena->first_free };
	arena->first_free = index;
}

/*
 * A group keeps its smallest empty arena, so that allocating and freeing in a loop stays cheap.
 * Once nothing in the group is in use, that must be a small one. Returns one that is to go.
 */
static struct arena *take_surplus(struct size_group *group)
{
	struct arena *arena, *largest = NULL;
	unsigned empty = 0;

	DL_FOREACH(group->roomy, arena) {
		if (!arena->live && (!empty++ || arena->shm.size > largest->shm.size))
			largest = arena;
	}
	if (!empty ||
	    (empty == 1 && (group->bytes > largest->shm.size || group->bytes <= MAX_SLOT)))
		return NULL;
	DL_DELETE(group->roomy, largest);
	group->bytes -= largest->shm.size;
	return largest;
}

/* These two are entered and left with the lock held. */
static void discard(struct arena *arena)
{
	intervals_remove(&arenas, &arena->interval);
	context_unlock();
	arena_destroy(arena);
	context_lock();
}

/* No daemon keeps an empty arena. */
static void retire(struct arena *arena)
{
	struct size_group *group = arena->group;

	if (group)
		/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the list holds @arena */
		DL_DELETE(group->roomy, arena);
	while (arena->exported.users)
		context_wait();
	if (!group) {
		discard(arena);
		return;
	}
	context_unlock();
	export_withdraw(&arena->exported);
	context_lock();
	DL_APPEND(group->roomy, arena);
	while ((arena = take_surplus(group)))
		discard(arena);
}

int gpuiofs_host_free(void *ptr)
{
	DEFER_CANCELLATION();
	struct arena *arena;
	size_t offset = 0;
	int err = 0;

	if (!ptr)
		return 0;
	context_lock();
	arena = arena_of(ptr);
	if (arena)
		offset = (char *)ptr - arena->shm.base;
	if (!arena || offset % arena->slot_size || !arena->slots[offset / arena->slot_size].size) {
		err = fail(-EINVAL, "%p is not from gpuiofs_host_alloc(), or has been freed", ptr);
	} else {
		buffer_unregister_within(ptr, arena->slot_size);
		give_slot(arena, offset / arena->slot_size);
		if (!arena->live)
			retire(arena);
	}
	context_unlock();
	return err;
}

static void close_arena(struct interval *interval)
{
	close(container_of(interval, struct arena, interval)->shm.fd);
}

void host_after_fork(void)
{
	intervals_clear(&arenas, close_arena);
	memset(groups, 0, sizeof(groups));
}
