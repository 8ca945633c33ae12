#include "fs/gpu/buffer.h"

#include <inttypes.h>
#include <sys/random.h>
#include <utlist.h>

#include "fs/gpu/chore.h"

struct buffer *buffer_find(uint64_t id, uid_t uid)
{
	struct engine *engine;

	DL_FOREACH(engines, engine) {
		struct buffer *buffer = NULL;

		if (engine->identity.uid == uid)
			HASH_FIND(hh, engine->buffers, &id, sizeof(id), buffer);
		if (buffer)
			return buffer;
	}
	error_record("buffer id %#" PRIx64 " is unknown on this mount; register the buffer, "
		     "and keep open the descriptor on which that was done",
		     id);
	return NULL;
}

static void buffer_drop(struct buffer *buffer)
{
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the table goes only with its last entry */
	HASH_DEL(buffer->engine->buffers, buffer);
	DL_DELETE(buffer->file->buffers, buffer);
	free(buffer);
}

/* Closes what was taken from the caller, which may block, and replies. */
static void close_and_finish(struct call *call)
{
	packet_close_fds(&call->fds);
	call_finish(call);
}

static void imported(struct call *call)
{
	const struct request_import *import = &call->request.import;
	struct buffer *buffer;

	gpu_lock();
	buffer = import->adds_pieces ? NULL : buffer_find(import->id, call->caller.uid);
	if (buffer && call->result.status.error)
		buffer_drop(buffer);
	else if (buffer)
		buffer->p2p_possible = call->result.p2p_possible;
	gpu_unlock();
	if (!call->result.status.error)
		call->argument.reg.id = import->id;

	/* Closing a memfd is harmless, unlike closing a driver's descriptor. */
	if (import->memory != GPUIOFS_MEMORY_CUDA_VMM || chore_submit(call, close_and_finish, true))
		close_and_finish(call);
}

static int take_descriptors(struct call *call)
{
	const struct gpuiofs_ioc_register *in = &call->argument.reg;
	uint32_t count = in->piece_count + call->request.import.has_fence;
	int err = call_reserve_fds(call, count);

	if (err)
		return err;
	for (uint32_t i = 0; i < count; i++) {
		int fd;

		if (i == in->piece_count)
			fd = caller_take_fence(&call->caller, in->fence_fd);
		else if (in->memory == GPUIOFS_MEMORY_MEMFD)
			fd = caller_take_memfd(&call->caller, in->pieces[i].fd, in->pieces[i].size);
		else
			fd = caller_take_gpu_piece(&call->caller, in->pieces[i].fd);
		if (fd < 0)
			return fd;
		call->fds.fd[call->fds.count++] = fd;
	}
	return 0;
}

static int submit_new(struct call *call, struct identity *identity)
{
	struct buffer *buffer;
	struct engine *engine;
	uint64_t id;
	int err = engine_get(identity, &engine) ?: engine_admit(engine);

	if (err)
		return err;
	if (HASH_COUNT(engine->buffers) + engine->releases >= MAX_BUFFERS)
		return fail(-EMFILE, "this user has its limit of %d buffers; unregister some",
			    MAX_BUFFERS);
	do {
		if (getrandom(&id, sizeof(id), 0) != sizeof(id))
			return fail_errno("cannot make a buffer id");
	} while (!id || buffer_find(id, call->caller.uid));

	buffer = malloc(sizeof(*buffer));
	if (!buffer)
		return fail(-ENOMEM, "the daemon is out of memory");
	*buffer = (struct buffer){
		.id = id,
		.engine = engine,
		.file = *call->target.state,
		.for_lists = call->argument.reg.flags & GPUIOFS_IOC_REGISTER_LISTS,
	};
	HASH_ADD(hh, engine->buffers, id, sizeof(buffer->id), buffer);
	DL_APPEND(buffer->file->buffers, buffer);
	call->request.import.id = id;
	engine_submit(engine, call);
	return 0;
}

static int submit_more_pieces(struct call *call)
{
	struct buffer *buffer = buffer_find(call->request.import.id, call->caller.uid);
	int err = buffer ? engine_admit(buffer->engine) : -ENOENT;

	if (!err)
		engine_submit(buffer->engine, call);
	return err;
}

static void register_chore(struct call *call)
{
	struct identity identity = { 0 };
	int err = caller_identify(&call->caller, &identity) ?: take_descriptors(call);
	bool more = call->request.import.adds_pieces;

	if (!err) {
		call->answered = imported;
		gpu_lock();
		err = more ? submit_more_pieces(call) : submit_new(call, &identity);
		gpu_unlock();
	}
	free(identity.groups);
	if (!err)
		return;
	call_set_error(call, err,
		       more && err == -ENOENT ? GPUIOFS_ADVICE_REGISTER : caller_advice(err));
	close_and_finish(call);
}

void buffer_register(struct call *call)
{
	int err = chore_submit(call, register_chore, false);

	if (err)
		call_fail(call, err, GPUIOFS_ADVICE_LOCAL);
}

static void released(struct call *call)
{
	/* An engine that has died has let go too. */
	if (call->result.status.advice == GPUIOFS_ADVICE_REGISTER)
		call->result.status = (struct gpuiofs_ioc_status){ 0 };
	call_finish(call);
}

static void release(struct buffer *buffer, struct call *call)
{
	if (call) {
		call->answered = released;
		call->request.type = REQUEST_RELEASE;
		call->request.release_id = buffer->id;
		engine_submit(buffer->engine, call);
	}
	buffer_drop(buffer);
}

void buffer_unregister(struct call *call)
{
	struct buffer *buffer;
	bool found;

	gpu_lock();
	buffer = buffer_find(call->request.release_id, call->caller.uid);
	found = buffer;
	if (found)
		release(buffer, call);
	gpu_unlock();
	if (!found)
		call_fail(call, -ENOENT, GPUIOFS_ADVICE_NONE);
}

void buffer_release_file(struct gpu_file *file)
{
	struct buffer *buffer, *next;

	DL_FOREACH_SAFE(file->buffers, buffer, next)
		release(buffer, call_create(NULL));
}

void buffer_forget_engine(struct engine *engine)
{
	struct buffer *buffer, *next;

	HASH_ITER(hh, engine->buffers, buffer, next)
		buffer_drop(buffer);
}

void buffer_count(const struct engine *engine, struct gpuiofs_ioc_engine *out)
{
	for (const struct buffer *buffer = engine->buffers; buffer; buffer = buffer->hh.next) {
		out->buffers += !buffer->for_lists;
		out->clients += buffer == buffer->file->buffers;
	}
}
