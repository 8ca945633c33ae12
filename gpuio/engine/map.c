#include "gpuio/engine/map.h"

#include <sys/socket.h>

#include "gpuio/engine/buffer.h"
#include "gpuio/engine/caching.h"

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
	size_t size = job->result.offset + job->result.size;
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
	if (err == -EIO)
		job->control.device_error = err;
	buffer_put(target);
	return err;
}

static int get_resident(struct job *job, const struct stat *version, struct resident **out)
{
	const struct request_map *request = &job->request.map;
	struct cache_reader *reader;
	struct device *device;
	int err = -ENODATA;

	if (!device_find(request->runtime == GPUIOFS_RUNTIME_HIP ? DEVICE_HIP : DEVICE_CUDA,
			 request->uuid, request->pci, &device) &&
	    !cache_open(job, job->fds.fd[0], version, device, false, &reader)) {
		err = resident_get(reader, out);
		cache_close(reader);
	}
	if (err == -ENODATA)
		return fail(err, "the file is not warm on that GPU; run `gpuiofs warm` first");
	return err;
}

int map_run(struct job *job)
{
	const struct request_map *request = &job->request.map;
	struct resident *resident;
	struct stat version;
	int err = caching_stat(job, &version) ?: get_resident(job, &version, &resident);

	if (err)
		return err;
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
