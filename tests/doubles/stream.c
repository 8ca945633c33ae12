/*
 * Streams and events. Each stream has a thread that puts its work off until someone waits for it
 * or defer_ms has passed, so that a missing wait shows as wrong bytes.
 */
#include <signal.h>
#include <unistd.h>
#include <utlist.h>

#include "tests/doubles/core.h"

#define STREAM_MAGIC 0x5712ea40U
#define EVENT_MAGIC  0xe7e47000U

/* Never freed: events refer to it, and a use after its end must be noticed. */
struct CUstream_st {
	unsigned magic;
	CUcontext context;
	bool blocking; /* ordered with the null stream */
	bool capturing, capturing_globally;
	struct work *queue;
	uint64_t pushed, wanted, done; /* counts of work */
	uint64_t overdue;	       /* the time at which the queue runs unasked */
	pthread_cond_t wake, progress;
	CUstream next;
};

struct mark {
	CUstream stream;
	uint64_t position;
};

struct CUevent_st {
	unsigned magic;
	CUcontext context;
	struct mark mark;
	uint64_t recorded;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CUstream streams;

static atomic_int global_captures;
static _Thread_local CUstreamCaptureMode capture_mode;

CUresult capture_permits(void)
{
	return global_captures && !capture_mode ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
						: CUDA_SUCCESS;
}

static void want(struct mark mark)
{
	if (mark.stream->wanted < mark.position) {
		mark.stream->wanted = mark.position;
		pthread_cond_signal(&mark.stream->wake);
	}
}

/* Whether the stream has passed @mark. This also starts the work that was put off before it. */
static bool reached(struct mark mark, bool wait)
{
	bool done;

	if (!mark.stream)
		return true;
	pthread_mutex_lock(&lock);
	want(mark);
	while (wait && mark.stream->done < mark.position)
		pthread_cond_wait(&mark.stream->progress, &lock);
	done = mark.stream->done >= mark.position;
	pthread_mutex_unlock(&lock);
	return done;
}

static void run_next(CUstream stream)
{
	struct work *work = stream->queue;
	CUresult result;

	DL_DELETE(stream->queue, work);
	pthread_mutex_unlock(&lock);
	result = stream->context->broken && !work->always ? CUDA_SUCCESS : work->run(work);
	if (result)
		stream->context->broken = result;
	free(work);
	pthread_mutex_lock(&lock);
	stream->done++;
	pthread_cond_broadcast(&stream->progress);
}

static void *serve(void *arg)
{
	CUstream stream = arg;

	pthread_mutex_lock(&lock);
	while (stream->magic || stream->queue) {
		struct timespec deadline = timespec_of(stream->overdue);

		if (!stream->queue)
			pthread_cond_wait(&stream->wake, &lock);
		else if (stream->done < stream->wanted || now_ns() >= stream->overdue)
			run_next(stream);
		else
			pthread_cond_clockwait(&stream->wake, &lock, CLOCK_MONOTONIC, &deadline);
	}
	pthread_mutex_unlock(&lock);
	return NULL;
}

static CUstream stream_start(bool blocking)
{
	CUstream stream = must_allocate(sizeof(*stream));
	sigset_t all, saved;
	pthread_t thread;

	stream->magic = STREAM_MAGIC;
	stream->context = context_current();
	stream->blocking = blocking;
	pthread_cond_init(&stream->wake, NULL);
	pthread_cond_init(&stream->progress, NULL);
	LL_PREPEND(streams, stream);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	if (pthread_create(&thread, NULL, serve, stream))
		abort();
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	pthread_detach(thread);
	return stream;
}

CUresult stream_resolve(CUstream *stream)
{
	static _Thread_local CUstream per_thread[MAX_DEVICES];
	CUcontext context = context_current();
	CUstream *named = &context->null_stream;

	/* 1 and 2 name the legacy and the per-thread default stream. */
	if ((uintptr_t)*stream > 2) {
		if ((*stream)->magic == STREAM_MAGIC)
			return CUDA_SUCCESS;
		violation("CUDA and HIP 7 may crash on a stream that has been destroyed");
		return CUDA_ERROR_INVALID_HANDLE;
	}
	if ((uintptr_t)*stream == 2)
		named = &per_thread[context->ordinal];
	pthread_mutex_lock(&lock);
	if (!*named)
		*named = stream_start(true);
	*stream = *named;
	pthread_mutex_unlock(&lock);
	return CUDA_SUCCESS;
}

static void append(CUstream stream, struct work *work)
{
	if (!stream->queue) {
		stream->overdue = now_ns() + settings->defer_ms * NS_PER_MS;
		pthread_cond_signal(&stream->wake);
	}
	DL_APPEND(stream->queue, work);
	stream->pushed++;
}

struct wait {
	struct work work;
	struct mark mark;
};

static CUresult run_wait(struct work *work)
{
	reached(((struct wait *)work)->mark, true);
	return CUDA_SUCCESS;
}

static struct work *wait_for(struct mark mark)
{
	struct wait *wait = must_allocate(sizeof(*wait));

	*wait = (struct wait){ .work.run = run_wait, .mark = mark };
	return &wait->work;
}

/* The null stream and the blocking streams of its context wait for each other. */
static void order_with_null_stream(CUstream stream)
{
	CUstream null = stream->context->null_stream, other;

	LL_FOREACH(streams, other) {
		if (other != stream && other->context == stream->context && other->blocking &&
		    (stream == null || other == null) && other->done < other->pushed)
			append(stream, wait_for((struct mark){ other, other->pushed }));
	}
}

/* Queues @work, if any, and gives the place after it. Captured work never runs. */
static struct mark push(CUstream stream, struct work *work)
{
	struct mark end;

	pthread_mutex_lock(&lock);
	if (stream->blocking)
		order_with_null_stream(stream);
	if (work && !stream->capturing)
		append(stream, work);
	else
		free(work);
	end = (struct mark){ stream, stream->pushed };
	pthread_mutex_unlock(&lock);
	return end;
}

void stream_push(CUstream stream, struct work *work)
{
	push(stream, work);
}

CUresult stream_drain(CUstream stream)
{
	if (stream->capturing)
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	reached(push(stream, NULL), true);
	return stream->context->broken;
}

void streams_drain(CUcontext context)
{
	CUstream stream;

	pthread_mutex_lock(&lock);
	LL_FOREACH(streams, stream) {
		struct mark end = { stream, stream->pushed };

		if (context && stream->context != context)
			continue;
		want(end);
		while (stream->done < end.position)
			pthread_cond_wait(&stream->progress, &lock);
	}
	pthread_mutex_unlock(&lock);
}

#define NEED_STREAM(operation, stream) \
	NEED_CONTEXT(operation);       \
	TRY(stream_resolve(&(stream)))

CUresult cuStreamCreate(CUstream *out, unsigned flags)
{
	NEED_CONTEXT("stream");
	pthread_mutex_lock(&lock);
	*out = stream_start(!(flags & CU_STREAM_NON_BLOCKING));
	pthread_mutex_unlock(&lock);
	trace("stream", context_current()->physical, NULL, 0, *out);
	counters->streams++;
	return CUDA_SUCCESS;
}

/* Returns at once; the work still happens. */
CUresult cuStreamDestroy_v2(CUstream stream)
{
	NEED_STREAM(NULL, stream);
	if (stream == stream->context->null_stream)
		return CUDA_ERROR_INVALID_HANDLE;
	pthread_mutex_lock(&lock);
	stream->magic = 0;
	pthread_cond_signal(&stream->wake);
	pthread_mutex_unlock(&lock);
	counters->streams--;
	return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
	NEED_STREAM("wait", stream);
	TRY(capture_permits());
	return stream_drain(stream);
}

CUresult cuStreamQuery(CUstream stream)
{
	NEED_STREAM(NULL, stream);
	return reached(push(stream, NULL), false) ? stream->context->broken : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *out)
{
	NEED_STREAM(NULL, stream);
	*out = stream->context;
	return CUDA_SUCCESS;
}

struct call {
	struct work work;
	CUhostFn fn;
	CUstreamCallback callback;
	CUstream stream;
	void *arg;
};

/* One at a time, as in CUDA: a host function that blocks holds up those of other streams. */
static CUresult run_call(struct work *work)
{
	static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
	struct call *call = (struct call *)work;

	pthread_mutex_lock(&turn);
	in_host_function = true;
	if (call->fn)
		call->fn(call->arg);
	else
		call->callback(call->stream, call->stream->context->broken, call->arg);
	in_host_function = false;
	pthread_mutex_unlock(&turn);
	return CUDA_SUCCESS;
}

static CUresult push_call(CUstream stream, CUhostFn fn, CUstreamCallback callback, void *arg)
{
	struct call *call;

	NEED_STREAM("call", stream);
	if (stream->capturing)
		violation("a host function was captured into a graph");
	call = must_allocate(sizeof(*call));
	*call = (struct call){ { .run = run_call, .always = !fn }, fn, callback, stream, arg };
	reached(push(stream, &call->work), false);
	return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn fn, void *arg)
{
	return push_call(stream, fn, NULL, arg);
}

CUresult cuStreamAddCallback(CUstream stream, CUstreamCallback callback, void *arg, unsigned flags)
{
	return flags ? CUDA_ERROR_INVALID_VALUE : push_call(stream, NULL, callback, arg);
}

struct watch {
	struct work work;
	const _Atomic uint32_t *word;
	uint32_t value;
	bool exact;
};

static CUresult run_watch(struct work *work)
{
	const struct watch *watch = (struct watch *)work;

	while (watch->exact ? *watch->word != watch->value
			    : (int32_t)(*watch->word - watch->value) < 0)
		usleep(200);
	return CUDA_SUCCESS;
}

/* Only on pinned host memory, and only for "at least" (0) and "equal" (1). */
CUresult cuStreamWaitValue32_v2(CUstream stream, CUdeviceptr ptr, uint32_t value, unsigned flags)
{
	struct watch *watch;

	NEED_STREAM(NULL, stream);
	TRY(cuMemHostGetDevicePointer_v2(&ptr, (void *)ptr, 0));
	if (flags > 1)
		return CUDA_ERROR_NOT_SUPPORTED;
	watch = must_allocate(sizeof(*watch));
	*watch = (struct watch){ { .run = run_watch }, (void *)ptr, value, flags };
	reached(push(stream, &watch->work), false);
	return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode)
{
	NEED_STREAM(NULL, stream);
	stream->capturing = true;
	stream->capturing_globally = !mode;
	global_captures += !mode;
	return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *out)
{
	NEED_STREAM(NULL, stream);
	global_captures -= stream->capturing_globally;
	stream->capturing = stream->capturing_globally = false;
	*out = (CUgraph)stream;
	return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *out)
{
	NEED_STREAM(NULL, stream);
	*out = stream->capturing;
	return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
	CUstreamCaptureMode old = capture_mode;

	NEED_DRIVER(NULL);
	capture_mode = *mode;
	*mode = old;
	return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(UNUSED CUgraph graph)
{
	return need_driver(__func__, NULL);
}

static CUresult check_event(CUevent event)
{
	return event && event->magic == EVENT_MAGIC ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

static struct mark mark_of(CUevent event)
{
	struct mark mark;

	pthread_mutex_lock(&lock);
	mark = event->mark;
	pthread_mutex_unlock(&lock);
	return mark;
}

CUresult cuEventCreate(CUevent *out, UNUSED unsigned flags)
{
	NEED_CONTEXT("event");
	*out = must_allocate(sizeof(**out));
	**out = (struct CUevent_st){ .magic = EVENT_MAGIC, .context = context_current() };
	counters->events++;
	return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event)
{
	NEED_CONTEXT(NULL);
	TRY(check_event(event));
	event->magic = 0;
	free(event);
	counters->events--;
	return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
	struct mark mark;

	NEED_STREAM("record", stream);
	TRY(check_event(event));
	if (event->context != stream->context)
		return CUDA_ERROR_INVALID_HANDLE;
	mark = push(stream, NULL);
	pthread_mutex_lock(&lock);
	event->mark = mark;
	event->recorded = now_ns();
	pthread_mutex_unlock(&lock);
	return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
	NEED_CONTEXT("wait");
	TRY(check_event(event));
	return reached(mark_of(event), false) ? event->context->broken : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event)
{
	NEED_CONTEXT("wait");
	TRY(check_event(event));
	reached(mark_of(event), true);
	return event->context->broken;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, UNUSED unsigned flags)
{
	NEED_STREAM(NULL, stream);
	TRY(check_event(event));
	push(stream, wait_for(mark_of(event)));
	return CUDA_SUCCESS;
}

/* The time between the two calls, which says nothing of the work. */
CUresult cuEventElapsedTime_v2(float *ms, CUevent start, CUevent end)
{
	TRY(cuEventQuery(start));
	TRY(cuEventQuery(end));
	*ms = (float)(int64_t)(end->recorded - start->recorded) / NS_PER_MS;
	return CUDA_SUCCESS;
}
