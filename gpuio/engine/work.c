#include "gpuio/engine/work.h"

#include <fcntl.h>
#include <unistd.h>

#include "gpuio/engine/buffer.h"
#include "gpuio/engine/list.h"
#include "gpuio/engine/resident.h"
#include "gpuio/engine/warm.h"
#include "gpuio/route/catalog.h"

#define ALL_ROUTES (TRANSFER_PAGECACHE | TRANSFER_P2P)

static _Atomic uint64_t deadline_ms = 1000;

uint64_t work_deadline_ms(void)
{
	return deadline_ms;
}

static struct transfer transfer_of(struct job *job, struct route_memory *memory, unsigned flags)
{
	const struct request_transfer *request = &job->request.transfer;

	return (struct transfer){
		.flags = (request->p2p ? flags : flags & ~TRANSFER_P2P) | TRANSFER_CONFINED |
			 (request->write ? TRANSFER_WRITE : 0) |
			 (request->require_p2p ? TRANSFER_REQUIRE_P2P : 0),
		.file = {
			.fd = job->fds.fd[0],
			.direct_fd = job->fds.count > 1 ? job->fds.fd[1] : -1,
			.direct = request->direct,
			.changing = request->changing,
			.align = request->align,
			.write_limit = request->write_limit,
			.ask_cached = job_ask_cached,
		},
		.memory = memory,
		.control = &job->control,
	};
}

/* The descriptors lack O_SYNC: one flush at the end promises the same, and costs far less. */
static int make_durable(struct job *job)
{
	int sync = job->request.transfer.sync, fd = job->fds.fd[0];

	if (!sync || !job->result.status.done)
		return 0;
	job->patient = true;
	if (sync == O_SYNC ? fsync(fd) : fdatasync(fd)) {
		job->result.status.done = 0;
		return fail_errno("cannot flush the write to storage");
	}
	return 0;
}

int work_move(struct job *job, struct route_memory *memory, struct range *ranges, size_t count,
	      unsigned flags)
{
	struct gpuiofs_ioc_status *status = &job->result.status;
	struct transfer transfer = transfer_of(job, memory, flags);
	int err;

	transfer.ranges = ranges;
	transfer.count = count;
	err = job->request.transfer.shape == SHAPE_NAMES ? route_read_named(&transfer)
							 : route_transfer(&transfer);
	for (size_t i = 0; i < count; i++)
		status->done += ranges[i].done;
	for (int i = 0; i < GPUIOFS_ROUTES; i++)
		status->route_bytes[i] += transfer.tally.route_bytes[i];
	status->reasons |= transfer.tally.reasons;
	return err;
}

static int run_range(struct job *job, struct route_memory *memory)
{
	const struct request_transfer *request = &job->request.transfer;
	struct range range;
	int err = range_decode(memory, request->buffer_offset, request->file_offset, request->size,
			       &range);

	if (err)
		return err;
	err = work_move(job, memory, &range, 1, ALL_ROUTES);
	return make_durable(job) ?: err;
}

static int run_list(struct job *job, struct route_memory *memory)
{
	struct gpuiofs_ioc_status *status = &job->result.status;
	struct route_memory *home;
	struct list list;
	int err = buffer_get(job, job->request.transfer.list_id, &home);

	if (err)
		return err;
	err = list_decode(&job->request.transfer, home, memory, &list);
	if (!err) {
		/* The entries have their own errors. The first one's sentence goes along. */
		int first = work_move(job, memory, list.ranges, list.count, ALL_ROUTES);

		if (first)
			error_copy(status->message, sizeof(status->message));
		list_finish(&list);
		err = make_durable(job) ?: first == -ENOMEM ? first : 0;
	}
	buffer_put(home);
	return err;
}

static int run_transfer(struct job *job)
{
	struct route_memory *memory;
	int err = buffer_get(job, job->request.transfer.buffer_id, &memory);

	if (err)
		return err;
	err = job->request.transfer.shape == SHAPE_RANGE ? run_range(job, memory)
							 : run_list(job, memory);
	buffer_put(memory);
	if (err != -ENOMEM)
		return err;
	/* The caller has memory and streams of its own, and starts over. */
	job->result.status = (struct gpuiofs_ioc_status){ 0 };
	return job_advise(job, GPUIOFS_ADVICE_LOCAL, err);
}

int work_run(struct job *job)
{
	const struct request *request = &job->request;

	switch (request->type) {
	case REQUEST_IMPORT:
		return buffer_import(job);
	case REQUEST_RELEASE:
		return buffer_release(job);
	case REQUEST_TRANSFER:
		return run_transfer(job);
	case REQUEST_WARM:
		return warm_run(job);
	case REQUEST_MAP:
		return map_run(job);
	case REQUEST_HELD:
		return resident_describe(job);
	case REQUEST_EVICT:
		resident_evict(request->evict.dev, request->evict.ino);
		catalog_evict(request->evict.dev, request->evict.ino);
		return 0;
	case REQUEST_CONFIGURE:
		deadline_ms = request->configure.deadline_ms;
		resident_set_budget(request->configure.resident_budget);
		window_set_budget(request->configure.pin_budget);
		return 0;
	default:
		return fail(-EPROTO, "the engine does not know request %u", request->type);
	}
}
