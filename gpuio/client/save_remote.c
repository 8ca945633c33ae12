/*
 * Saves that the engine writes. A model's tensors lie in hundreds of allocations, some of which no
 * other process can import, and importing one takes longer than copying it. So each worker packs
 * them, by copies within the GPU, into one staging buffer that the engine has imported.
 */
#include <stdio.h>

#include "gpuio/client/save_staging.h"
#include "gpuio/client/saver.h"
#include "gpuio/util/wait.h"

/* Small enough to stay in the processor's cache between the two copies. */
#define HOST_STAGING_SIZE (4 * MIB)
/* A smaller save takes less time through host memory than importing GPU memory would. */
#define MIN_GPU_STAGED (16 * MIB)
/* Host spans up to this size, such as headers, are packed on the GPU with the tensors. */
#define MAX_SMALL_HOST (256 * KIB)
/* Shorter spans of a registered buffer are packed too, which spares each a call. */
#define MIN_UNSTAGED MIB

#define MIN_POLL_NS (100 * NS_PER_US)
#define MAX_POLL_NS (20 * NS_PER_MS)

static int call(const struct saver *saver, unsigned long command, void *argument,
		struct gpuiofs_ioc_status *status)
{
	return connection_call_undisturbed(saver->connection, saver->directory.fd, command,
					   argument, status);
}

static int call_by_id(const struct saver *saver, unsigned long command)
{
	struct gpuiofs_ioc_save in = { .id = saver->id };

	return call(saver, command, &in, &in.status);
}

/* *@id is as for export_share(). */
static int share(const struct saver *saver, struct exported_buffer *exported, uint64_t *id)
{
	unsigned advice;

	return export_share(exported, saver->connection, id, &advice);
}

/* Leaves in @in what has not been added. */
static int send_range(const struct saver *saver, struct gpuiofs_ioc_save_add *in)
{
	int err;

	in->id = saver->id;
	in->series = saver->series;
	/* A process that is stopped interrupts the call, although this thread takes no signal. */
	while ((err = call(saver, GPUIOFS_IOC_SAVE_ADD, in, &in->status)) == -EINTR) {
		in->buffer_offset += in->status.done;
		in->file_offset += in->status.done;
		in->size -= in->status.done;
	}
	return err;
}

static int staging_get(const struct saver *saver, struct device *device, struct temp_export **kept)
{
	size_t host_size = MIN(HOST_STAGING_SIZE, saver->size);
	int err;

	if (*kept && (*kept)->exported.memory.device == device)
		return 0;
	save_staging_put(kept);
	err = save_staging_get(device, device == device_host() ? host_size : SAVE_BLOCK_SIZE, kept);
	if (!err && (err = share(saver, &(*kept)->exported, &(*kept)->id)))
		save_staging_put(kept);
	return err;
}

/* A GPU that is full, or that the engine cannot use, sends its bytes through host memory. */
static int choose_staging(struct save_worker *worker, struct device *gpu, struct temp_export **out)
{
	struct saver *saver = worker->saver;
	int err;

	if (gpu && saver->size >= MIN_GPU_STAGED && !saver->gpu_staging_refused) {
		err = staging_get(saver, gpu, &worker->on_gpu);
		*out = worker->on_gpu;
		if (!err)
			return 0;
		saver->gpu_staging_refused = true;
	}
	err = staging_get(saver, device_host(), &worker->on_host);
	*out = worker->on_host;
	return err;
}

static bool is_small_host_span(const struct save_span *span)
{
	return buffer_on_host(span->buffer) && span->size <= MAX_SMALL_HOST;
}

/* The GPU that the first spans can be packed on, or NULL. */
static struct device *leading_gpu(const struct save_span *span, const struct save_span *end)
{
	while (span < end && is_small_host_span(span))
		span++;
	return span < end && !buffer_on_host(span->buffer) ? span->buffer->memory.device : NULL;
}

/*
 * Packs spans from *@next into @staging, until it is full or a span needs another staging buffer.
 * @gpu is the only GPU whose spans it takes, or NULL.
 */
static int pack(const struct temp_export *staging, struct device *gpu, struct save_span **next,
		const struct save_span *end, size_t *used)
{
	const struct exported_buffer *room = &staging->exported;
	bool on_gpu = room->memory.device == gpu;
	struct copier copier;
	int err = copier_start(&copier, gpu ?: device_host());

	if (err)
		return err;
	for (struct save_span *span; (span = *next) < end && *used < room->size;) {
		size_t size = MIN(span->size, room->size - *used);
		char *to = room->base + *used;

		if (span->buffer->memory.device == gpu)
			copier_queue(&copier, on_gpu ? COPY_ON_DEVICE : COPY_TO_HOST, to, span->ptr,
				     size);
		else if (on_gpu && is_small_host_span(span))
			copier_queue(&copier, COPY_TO_DEVICE, to, span->ptr, size);
		else if (!on_gpu && buffer_on_host(span->buffer))
			memcpy(to, span->ptr, size);
		else
			break;
		*used += size;
		span->ptr += size;
		span->offset += size;
		span->size -= size;
		*next += !span->size;
	}
	return copier_finish(&copier);
}

static int send_packed(struct save_worker *worker, struct save_span **next,
		       const struct save_span *end)
{
	struct gpuiofs_ioc_save_add in = { .file_offset = (*next)->offset };
	struct device *gpu = leading_gpu(*next, end);
	struct temp_export *staging;
	size_t used = 0;
	int err = choose_staging(worker, gpu, &staging) ?: pack(staging, gpu, next, end, &used);

	if (err)
		return err;
	in.buffer_id = staging->id;
	in.size = used;
	return send_range(worker->saver, &in);
}

/* Sends a long span straight from its buffer, and sets *@err. False if it must be packed. */
static bool send_unstaged(const struct saver *saver, const struct save_span *span, int *err)
{
	struct exported_buffer *exported = span->buffer->exported;
	struct gpuiofs_ioc_save_add in = { .file_offset = span->offset, .size = span->size };
	int engines = 0;

	if (span->size < MIN_UNSTAGED || !exported || !export_is_shareable(exported))
		return false;
	in.buffer_offset = span->ptr - exported->base;
	/* The buffer's id may be that of an engine that died before this save began. */
	do {
		if (share(saver, exported, &in.buffer_id))
			return false;
		*err = send_range(saver, &in);
	} while (in.status.advice == GPUIOFS_ADVICE_REGISTER && ++engines < MAX_ENGINES);
	return true;
}

static int remote_copy(struct save_worker *worker, struct save_span *spans, size_t count)
{
	int err = 0;

	for (struct save_span *span = spans; span < spans + count && !err;) {
		if (send_unstaged(worker->saver, span, &err))
			span++;
		else
			err = send_packed(worker, &span, spans + count);
	}
	return err;
}

static int remote_after(struct saver *saver, struct saver *earlier)
{
	struct gpuiofs_ioc_save_after in = { .id = saver->id, .earlier_id = earlier->id };

	return call(saver, GPUIOFS_IOC_SAVE_AFTER, &in, &in.status);
}

static int remote_after_file(struct saver *saver, const char *name, uint64_t size,
			     uint64_t timeout_ns)
{
	struct gpuiofs_ioc_save_after in = { .id = saver->id,
					     .size = size,
					     .timeout_ms = timeout_ns / NS_PER_MS };

	snprintf(in.name, sizeof(in.name), "%s", name);
	return call(saver, GPUIOFS_IOC_SAVE_AFTER, &in, &in.status);
}

static int remote_commit(struct saver *saver)
{
	return call_by_id(saver, GPUIOFS_IOC_SAVE_COMMIT);
}

/* SAVE_WAIT has no timeout, so a wait with a deadline polls. */
static int remote_wait(struct saver *saver, uint64_t deadline)
{
	struct gpuiofs_ioc_save in = { .id = saver->id };
	uint64_t began = now_ns();

	in.flags = deadline == WAIT_FOREVER ? 0 : GPUIOFS_IOC_SAVE_NOWAIT;
	for (;;) {
		int err = connection_call(saver->connection, saver->directory.fd,
					  GPUIOFS_IOC_SAVE_WAIT, &in, &in.status);
		uint64_t now = now_ns(), pause = poll_pause(now - began, MIN_POLL_NS, MAX_POLL_NS);

		if (err == -EINPROGRESS && now < deadline)
			sleep_ns(MIN(pause, deadline - now));
		else if (err != -EINTR)
			return err;
	}
}

static void remote_abandon(struct saver *saver)
{
	call_by_id(saver, GPUIOFS_IOC_SAVE_CLOSE);
}

static int remote_revoke(struct saver *saver)
{
	return call_by_id(saver, GPUIOFS_IOC_SAVE_ABANDON);
}

static void remote_put_staging(struct saver *saver)
{
	for (int i = 0; i < SAVE_WORKERS; i++) {
		save_staging_put(&saver->workers[i].on_gpu);
		save_staging_put(&saver->workers[i].on_host);
	}
}

static void remote_close(struct saver *saver)
{
	remote_put_staging(saver);
	connection_put(saver->connection);
}

/* Without it, some bytes could not reach the engine. A whole staging buffer takes milliseconds. */
static int check_shared_memory(const struct saver *saver)
{
	struct temp_export probe;
	int err = temp_export_create(device_host(), 1, &probe);

	if (err)
		return err;
	err = share(saver, &probe.exported, &probe.id);
	temp_export_end(&probe, false);
	return err;
}

static int begin(struct saver *saver, bool *try_local)
{
	struct gpuiofs_ioc_save_begin in = {
		.size = saver->size,
		.dir_fd = saver->directory.fd,
		.flags = saver->flags & GPUIOFS_SAVE_DIRECT ? GPUIOFS_IOC_SAVE_DIRECT : 0,
	};
	int engines = 0, err;

	snprintf(in.name, sizeof(in.name), "%s", saver->name);
	file_label(&saver->directory, saver->name, in.label, sizeof(in.label));
	do
		err = call(saver, GPUIOFS_IOC_SAVE_BEGIN, &in, &in.status);
	while (in.status.advice == GPUIOFS_ADVICE_REGISTER && ++engines < MAX_ENGINES);
	*try_local = in.status.advice;
	saver->id = in.id;
	saver->in_place = in.in_place;
	if (err || !saver->size)
		return err;
	err = check_shared_memory(saver);
	if (err)
		remote_abandon(saver);
	*try_local = true;
	return err;
}

int save_remote_begin(struct saver *saver, bool *try_local)
{
	static const struct saver_ops ops = {
		.copy = remote_copy,
		.after = remote_after,
		.after_file = remote_after_file,
		.commit = remote_commit,
		.wait = remote_wait,
		.abandon = remote_abandon,
		.revoke = remote_revoke,
		.put_staging = remote_put_staging,
		.close = remote_close,
	};
	int err = connection_get(&saver->directory, &saver->connection);

	*try_local = true;
	if (!err && (err = begin(saver, try_local))) {
		connection_put(saver->connection);
		saver->connection = NULL;
	}
	if (!err)
		saver->ops = &ops;
	return err;
}
