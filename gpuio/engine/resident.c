#include "gpuio/engine/resident.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utlist.h>

#include "gpuio/route/version.h"
#include "gpuio/util/descriptor.h"
#include "gpuio/util/thread.h"

/* A GPU hands out memory in pages of this size. */
#define GPU_PAGE (2 * MIB)

#define CANCEL_CHECK_NS (10 * NS_PER_MS)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t settled = PTHREAD_COND_INITIALIZER;
static struct resident *residents;
static _Atomic uint64_t budget, total_bytes, total_files;

void resident_set_budget(uint64_t bytes)
{
	budget = bytes;
}

void resident_count(struct usage *out)
{
	out->resident_bytes = total_bytes;
	out->warm_files = total_files;
}

static void resident_free(struct resident *resident)
{
	const struct device_ops *ops = resident->device->ops;
	struct device_scope scope;

	if (resident->memory.base && !ops->enter(resident->device, &scope)) {
		if (resident->piece >= 0)
			ops->release(&resident->memory);
		else
			ops->free(resident->memory.base);
		ops->leave(&scope);
	}
	if (resident->piece >= 0)
		close(resident->piece);
	close(resident->file);
	free(resident);
}

void resident_put(struct resident *resident)
{
	bool last;

	pthread_mutex_lock(&lock);
	last = !--resident->refs;
	pthread_mutex_unlock(&lock);
	if (last)
		resident_free(resident);
}

/* Entered and left with the lock held. */
static void drop(struct resident *resident)
{
	DL_DELETE(residents, resident);
	resident->listed = false;
	total_bytes -= resident->footprint ? resident->version.st_size : 0;
	total_files--;
	pthread_cond_broadcast(&settled);
	pthread_mutex_unlock(&lock);
	resident_put(resident);
	pthread_mutex_lock(&lock);
}

/* With the lock held. A NULL @device matches any. */
static struct resident *find(dev_t dev, ino_t ino, const struct device *device)
{
	struct resident *resident;

	DL_FOREACH(residents, resident)
		if (resident->version.st_dev == dev && resident->version.st_ino == ino &&
		    (!device || resident->device == device))
			break;
	return resident;
}

/* With the lock held. Gives -EAGAIN, or -EINTR if the job has been cancelled. */
static int await_settling(struct job *job)
{
	job->patient = true;
	cond_wait_until(&settled, &lock, now_ns() + CANCEL_CHECK_NS);
	job->patient = false;
	return job->control.cancelled ? fail(-EINTR, "the call was interrupted") : -EAGAIN;
}

/*
 * Entered and left with the lock held. If it had to wait or to drop an old version, it gives
 * -EAGAIN, and anything may have changed meanwhile.
 */
static int find_current(struct job *job, const struct stat *version, const struct device *device,
			struct resident **out)
{
	struct resident *resident = find(version->st_dev, version->st_ino, device);

	if (resident && resident->filling)
		return await_settling(job);
	if (resident && !same_version(&resident->version, version)) {
		drop(resident);
		return -EAGAIN;
	}
	*out = resident;
	return 0;
}

int resident_get(struct job *job, const struct stat *version, struct device *device,
		 struct resident **out)
{
	int err;

	pthread_mutex_lock(&lock);
	do
		err = find_current(job, version, device, out);
	while (err == -EAGAIN);
	if (!err && *out)
		(*out)->refs++;
	pthread_mutex_unlock(&lock);
	return err;
}

/* With the lock held. It has two references: the list's and the claim's. */
static int add(struct job *job, const struct stat *version, struct device *device,
	       struct resident **out)
{
	struct resident *resident = calloc(1, sizeof(*resident));

	if (!resident)
		return out_of_memory();
	resident->file = descriptor_keep(job->fds.fd[0]);
	if (resident->file < 0) {
		int err = fail(resident->file, "the engine cannot keep another file open; evict "
					       "one, or raise the daemon's RLIMIT_NOFILE");

		free(resident);
		return err;
	}
	resident->device = device;
	resident->version = *version;
	resident->skew = -job->request.warm.aligned_offset % RESIDENT_ALIGNMENT;
	resident->piece = -1;
	resident->filling = resident->listed = true;
	resident->refs = 2;
	memcpy(resident->label, job->request.warm.label, sizeof(resident->label));
	DL_APPEND(residents, resident);
	total_files++;
	*out = resident;
	return 0;
}

/* @span is what will be allocated for it. */
static int charge(struct resident *resident, size_t span, size_t capacity)
{
	uint64_t limit = budget == UINT64_MAX ? capacity / 4 * 3 : budget, used = 0;
	size_t footprint = align_up(span, GPU_PAGE);
	struct resident *other;
	bool fits;

	pthread_mutex_lock(&lock);
	DL_FOREACH(residents, other)
		used += other->device == resident->device ? other->footprint : 0;
	fits = range_fits(used, footprint, limit);
	if (fits && resident->listed) {
		resident->footprint = footprint;
		total_bytes += resident->version.st_size;
	}
	pthread_mutex_unlock(&lock);
	if (!fits)
		return fail(-ENOSPC,
			    "%zu more bytes on GPU %s would pass resident_budget, of which %" PRIu64
			    " of %" PRIu64 " are used; evict a file, or raise that mount option",
			    footprint, resident->device->pci, used, limit);
	return 0;
}

static int allocate(struct resident *resident)
{
	struct device *device = resident->device;
	const struct device_ops *ops = device->ops;
	size_t span = MAX(resident->skew + resident->version.st_size, 1), available, capacity;
	struct device_scope scope;
	int err;

	if (ops->kind == DEVICE_HOST)
		return 0;
	err = ops->enter(device, &scope);
	if (err)
		return err;
	err = ops->capacity(&available, &capacity) ?: charge(resident, span, capacity);
	if (!err && (!ops->create_piece ||
		     ops->create_piece(device, span, &resident->memory, &resident->piece))) {
		resident->memory.size = span;
		err = ops->alloc(span, (void **)&resident->memory.base);
	}
	ops->leave(&scope);
	return err;
}

int resident_claim(struct job *job, const struct stat *version, struct device **devices,
		   size_t count, struct resident **out)
{
	struct resident *found;
	int claimed = 0, err;

	/* All at once, or two jobs could each wait for the other's GPU. */
	pthread_mutex_lock(&lock);
	do {
		err = 0;
		for (size_t i = 0; i < count && !err; i++)
			err = find_current(job, version, devices[i], &found);
	} while (err == -EAGAIN);
	for (size_t i = 0; i < count && !err; i++)
		if (!find(version->st_dev, version->st_ino, devices[i]))
			claimed += !(err = add(job, version, devices[i], &out[claimed]));
	pthread_mutex_unlock(&lock);

	for (int i = 0; i < claimed && !err; i++)
		err = allocate(out[i]);
	while (err && claimed)
		resident_settle(out[--claimed], false);
	return err ?: claimed;
}

void resident_settle(struct resident *resident, bool filled)
{
	pthread_mutex_lock(&lock);
	resident->filling = false;
	if (!filled && resident->listed)
		drop(resident);
	pthread_cond_broadcast(&settled);
	pthread_mutex_unlock(&lock);
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): drop() has put only the list's reference */
	resident_put(resident);
}

void resident_evict(dev_t dev, ino_t ino)
{
	struct resident *resident;

	pthread_mutex_lock(&lock);
	while ((resident = find(dev, ino, NULL)))
		drop(resident);
	pthread_mutex_unlock(&lock);
}

/* With a reference, or NULL. */
static struct resident *get_nth(uint32_t index)
{
	struct resident *resident;

	pthread_mutex_lock(&lock);
	DL_FOREACH(residents, resident)
		if (!resident->filling && !index--)
			break;
	if (resident)
		resident->refs++;
	pthread_mutex_unlock(&lock);
	return resident;
}

void resident_sweep(void)
{
	struct resident *resident;

	for (uint32_t index = 0; (resident = get_nth(index));) {
		struct stat now;

		if (!fstat(resident->file, &now) && same_version(&resident->version, &now)) {
			index++;
			resident_put(resident);
		} else {
			resident_settle(resident, false);
		}
	}
}

int resident_describe(struct job *job)
{
	struct resident *resident = get_nth(job->request.held_index);
	struct reply *result = &job->result;

	if (!resident)
		return fail(-ENODATA, "no more files are kept warm");
	result->size = resident->version.st_size;
	memcpy(result->pci, resident->device->pci, sizeof(result->pci));
	memcpy(result->status.message, resident->label, sizeof(resident->label));
	resident_put(resident);
	return 0;
}
