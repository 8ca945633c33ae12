#include "gpuio/engine/warm.h"

#include <sys/socket.h>

#include "gpuio/engine/buffer.h"
#include "gpuio/engine/resident.h"
#include "gpuio/engine/work.h"
#include "gpuio/route/catalog.h"
#include "gpuio/route/version.h"
#include "gpuio/util/thread.h"

/* Several GPUs take turns at this much, so that all but the first find it in the page cache. */
#define TURN_SIZE (256 * MIB)
/* Page cache is filled this far ahead of its pinning. */
#define FILL_SIZE (16 * WINDOW_SIZE)

#define NOT_PINNED (REASON(PIN_BUDGET) | REASON(PIN_FAILED) | REASON(FILE_CHANGING))

static int look(struct job *job, struct stat *out)
{
	if (fstat(job->fds.fd[0], out))
		return fail_errno("cannot examine the file");
	if (job->request.transfer.changing) {
		resident_evict(out->st_dev, out->st_ino);
		return fail(-EBUSY, "the file is open for writing; close it everywhere first");
	}
	return out->st_nlink ? 0 : fail(-ENOENT, "the file has been deleted");
}

static int check_unchanged(struct job *job, const struct stat *version)
{
	struct stat now;
	int err = look(job, &now);

	if (!err && !same_version(version, &now))
		return fail(-EBUSY, "the file changed while it was being warmed; try again");
	return err;
}

/* A clock that runs ahead on a file server only delays this. */
static int look_settled(struct job *job, struct stat *out)
{
	int err = look(job, out);

	if (err)
		return err;
	job->patient = true;
	sleep_ns(MIN(version_unsettled_ns(out), VERSION_SETTLES_NS));
	job->patient = false;
	return check_unchanged(job, out);
}

static int fill_copies(struct job *job, struct resident **claims, int count, uint64_t size)
{
	uint64_t turn = count > 1 ? TURN_SIZE : size;
	int err = 0;

	job->request.transfer.direct &= count == 1;
	for (uint64_t at = 0; at < size && !err; at += turn) {
		for (int i = 0; i < count && !err; i++) {
			struct route_memory memory = { claims[i]->device, claims[i]->memory.base,
						       claims[i]->memory.size, 0 };
			struct range range = { memory.base + claims[i]->skew + at, at,
					       MIN(turn, size - at), .done = 0 };

			/* Windows would keep the host's memory pinned for nothing. */
			err = work_move(job, &memory, &range, 1, count == 1 ? TRANSFER_P2P : 0);
			route_memory_release(&memory);
		}
	}
	return err;
}

static int pin_windows(struct job *job, const struct stat *version, struct device *device,
		       uint64_t start, uint64_t end)
{
	struct route_file source = { .fd = job->fds.fd[0] };
	struct window_file *file = NULL;
	struct device_scope scope;
	struct window *window;
	uint64_t reasons;
	int err = device->ops->enter(device, &scope);

	if (err)
		return err;
	reasons = catalog_get(&source, version, device->ops->kind, &file);
	for (uint64_t at = start; at < end && !reasons; at += WINDOW_SIZE) {
		/* The end of the file must not push its start out. */
		reasons = MIN(at + WINDOW_SIZE, end) > window_limit()
				  ? REASON(PIN_BUDGET)
				  : window_pin(file, at, device, &window);
		if (!reasons)
			window_put(window);
	}
	if (file)
		window_file_put(file);
	device->ops->leave(&scope);
	job->result.status.reasons |= reasons;
	return 0;
}

/* What cannot be pinned is still cached, and the reasons say so. */
static int fill_pages(struct job *job, const struct stat *version, struct device *device)
{
	struct route_memory nowhere = { .device = device_host() };
	uint64_t size = version->st_size;
	int err = 0;

	job->request.transfer.direct = false;
	for (uint64_t at = 0; at < size && !err; at += FILL_SIZE) {
		struct range range = { .offset = at, .size = MIN(FILL_SIZE, size - at) };

		err = work_move(job, &nowhere, &range, 1, TRANSFER_DISCARD);
		if (!err && device != device_host())
			err = pin_windows(job, version, device, at, at + range.size);
	}
	return err;
}

static int warm_pages(struct job *job, struct device *device)
{
	struct device *host = device_host();
	struct resident *claim;
	struct stat version;
	int err;

	if (device == host)
		return look(job, &version) ?: fill_pages(job, &version, device);
	err = look_settled(job, &version) ?: fill_pages(job, &version, device);
	if (err || job->result.status.reasons & NOT_PINNED)
		return err;
	err = resident_claim(job, &version, &host, 1, &claim);
	if (err > 0)
		resident_settle(claim, true);
	return MIN(err, 0);
}

static int warm_gpus(struct job *job, struct device **devices, size_t count)
{
	struct resident *claims[GPUIOFS_IOC_MAX_WARM_GPUS];
	struct stat version;
	int claimed, err = look_settled(job, &version);

	if (err)
		return err;
	claimed = resident_claim(job, &version, devices, count, claims);
	if (claimed <= 0)
		return claimed;
	err = fill_copies(job, claims, claimed, version.st_size) ?: check_unchanged(job, &version);
	for (int i = 0; i < claimed; i++)
		resident_settle(claims[i], !err);
	return err;
}

int warm_run(struct job *job)
{
	const struct request_warm *request = &job->request.warm;
	struct device *devices[GPUIOFS_IOC_MAX_WARM_GPUS] = { device_host() };

	for (uint32_t i = 0; i < request->count; i++) {
		struct route_memory *proof;
		int err = buffer_get(job, request->buffer_ids[i], &proof);

		if (err)
			return err;
		devices[i] = proof->device;
		buffer_put(proof);
		if (!request->pages && devices[i] == device_host())
			return fail(-EINVAL, "buffer %u is in host memory, and proves no GPU", i);
	}
	return request->pages ? warm_pages(job, devices[0])
			      : warm_gpus(job, devices, request->count);
}

static int send_piece(struct job *job, const struct resident *resident)
{
	struct packet_fds fds = { 1, { resident->piece } };
	int err;

	if (resident->piece < 0)
		return job_advise(job, GPUIOFS_ADVICE_LOCAL,
				  fail(-EOPNOTSUPP, "this runtime cannot share memory read-only"));
	err = packet_send(job->fds.fd[job->fds.count - 1], "", 1, &fds, MSG_DONTWAIT);
	return err ? fail_because(err, "cannot send on the socket") : 0;
}

static int send_copy(struct job *job, const struct resident *resident)
{
	size_t size = resident->skew + resident->version.st_size;
	struct route_memory *target;
	int err = buffer_get(job, job->request.transfer.buffer_id, &target);

	if (err)
		return err;
	if (target->device != resident->device)
		err = fail(-EINVAL, "the buffer is on another device than the copy");
	else if (target->size < size)
		err = fail(-EFAULT, "the buffer has %zu bytes, and the copy %zu", target->size,
			   size);
	else
		err = device_copy_now(target->device, COPY_ON_DEVICE, target->base,
				      resident->memory.base, size);
	job->control.device_failed = err == -EIO;
	buffer_put(target);
	return err;
}

int map_run(struct job *job)
{
	const struct request_map *request = &job->request.map;
	struct resident *resident = NULL;
	struct device *device;
	struct stat version;
	int err = look(job, &version);

	if (err)
		return err;
	if (!device_find(request->runtime == GPUIOFS_RUNTIME_HIP ? DEVICE_HIP : DEVICE_CUDA,
			 request->uuid, request->pci, &device))
		err = resident_get(job, &version, device, &resident);
	if (err)
		return err;
	if (!resident)
		return fail(-ENODATA, "the file is not warm on that GPU; run `gpuiofs warm` first");

	job->result.span = resident->memory.size;
	job->result.offset = resident->skew;
	job->result.size = version.st_size;
	if (request->delivery == GPUIOFS_DELIVER_DESCRIPTOR)
		err = send_piece(job, resident);
	else if (request->delivery == GPUIOFS_DELIVER_COPY)
		err = send_copy(job, resident);
	resident_put(resident);
	return err;
}
