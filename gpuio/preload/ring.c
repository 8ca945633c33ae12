#include "gpuio/preload/ring.h"

#include <stdlib.h>

#include "gpuio/util/base.h"
#include "gpuio/util/error.h"

#define SLOTS	      16
#define MAX_SLOT_SIZE (32 * MIB)
#define MIN_SLOT_SIZE (2 * MIB)
/* In chunks. The other half of the ring keeps what a thread that is late still wants. */
#define MAX_AHEAD (SLOTS / 2)
#define MIN_AHEAD 2

struct chunk {
	struct gpuiofs_file *file; /* NULL if the slot is unused */
	uint64_t stamp;
	uint64_t offset, size;
	uint64_t valid; /* less than the size after a failure, and at the end of the file */
	bool reading;
};

struct ring {
	const struct device_ops *ops;
	struct device_stream *stream;
	struct gpuiofs_queue *queue;
	char *memory;
	size_t slot_size;
	unsigned oldest;
	struct chunk chunks[SLOTS];
};

size_t ring_size(const struct ring *ring)
{
	return SLOTS * ring->slot_size;
}

static int allocate(struct ring *ring)
{
	size_t available, total;
	void *memory;
	int err = ring->ops->capacity(&available, &total);

	if (err)
		return err;
	for (ring->slot_size = MAX_SLOT_SIZE; ring_size(ring) > available / 4;)
		ring->slot_size /= 2;
	if (ring->slot_size < MIN_SLOT_SIZE)
		return -ENOMEM;
	err = ring->ops->alloc(ring_size(ring), &memory);
	if (!err)
		ring->memory = memory;
	return err;
}

int ring_create(struct device *device, struct ring **out)
{
	struct ring *ring = calloc(1, sizeof(*ring));
	int err;

	if (!ring)
		return -ENOMEM;
	ring->ops = device->ops;
	err = allocate(ring);
	if (err)
		goto free_ring;
	err = gpuiofs_buffer_register(ring->memory, ring_size(ring), 0);
	if (err)
		goto free_memory;
	err = gpuiofs_queue_create(0, &ring->queue);
	if (err)
		goto unregister;
	err = ring->ops->stream_create(&ring->stream);
	if (err)
		goto destroy_queue;
	*out = ring;
	return 0;

destroy_queue:
	gpuiofs_queue_destroy(ring->queue);
unregister:
	gpuiofs_buffer_unregister(ring->memory);
free_memory:
	ring->ops->free(ring->memory);
free_ring:
	free(ring);
	return err;
}

void ring_destroy(struct ring *ring)
{
	ring->ops->stream_destroy(ring->stream);
	gpuiofs_queue_destroy(ring->queue);
	gpuiofs_buffer_unregister(ring->memory);
	ring->ops->free(ring->memory);
	free(ring);
}

static char *memory_of(const struct ring *ring, const struct chunk *chunk)
{
	return ring->memory + (chunk - ring->chunks) * ring->slot_size;
}

static void reap(struct ring *ring, size_t least, int64_t timeout_ns)
{
	struct gpuiofs_completion done[SLOTS];
	ssize_t count = gpuiofs_queue_reap(ring->queue, done, least, SLOTS, timeout_ns);

	for (ssize_t i = 0; i < count; i++) {
		ring->chunks[done[i].cookie].valid = MAX(done[i].result, 0);
		ring->chunks[done[i].cookie].reading = false;
	}
}

static void wait_for(struct ring *ring, const struct chunk *chunk)
{
	while (chunk->reading)
		reap(ring, 1, -1);
}

void ring_drain(struct ring *ring, uint64_t timeout_ns)
{
	reap(ring, SLOTS, timeout_ns);
}

static bool is_of(const struct chunk *chunk, const struct ring_request *request)
{
	return chunk->file == request->file && chunk->stamp == request->stamp;
}

static struct chunk *find(struct ring *ring, const struct ring_request *request, uint64_t offset)
{
	for (struct chunk *chunk = ring->chunks; chunk < ring->chunks + SLOTS; chunk++)
		if (is_of(chunk, request) && offset - chunk->offset < chunk->size)
			return chunk;
	return NULL;
}

bool ring_has(struct ring *ring, const struct ring_request *request)
{
	return find(ring, request, request->offset);
}

/* A window has several chunks, which end on the file's boundaries and overlap no other. */
static uint64_t chunk_end(const struct ring *ring, const struct ring_request *request,
			  uint64_t offset)
{
	uint64_t size = ring->slot_size, end;

	while (size > MIN_SLOT_SIZE && size > request->window / 4)
		size /= 2;
	end = MIN(align_down(offset, size) + size, request->limit);
	for (const struct chunk *chunk = ring->chunks; chunk < ring->chunks + SLOTS; chunk++)
		if (is_of(chunk, request) && chunk->offset > offset)
			end = MIN(end, chunk->offset);
	return end;
}

static struct chunk *start_read(struct ring *ring, const struct ring_request *request,
				uint64_t offset)
{
	struct chunk *chunk = &ring->chunks[ring->oldest];
	struct gpuiofs_request read = {
		.file = request->file,
		.ptr = memory_of(ring, chunk),
		.size = chunk_end(ring, request, offset) - offset,
		.offset = offset,
		.cookie = ring->oldest,
		.op = GPUIOFS_OP_READ,
	};

	wait_for(ring, chunk);
	if (gpuiofs_queue_submit(ring->queue, &read, 1))
		return NULL;
	*chunk =
		(struct chunk){ request->file, request->stamp, offset, read.size, .reading = true };
	ring->oldest = (ring->oldest + 1) % SLOTS;
	return chunk;
}

static void read_ahead(struct ring *ring, const struct ring_request *request, uint64_t offset)
{
	uint64_t end = MIN(request->offset + request->size + request->window, request->limit);
	unsigned chunks = MAX(MAX_AHEAD / (request->rivals + 1), MIN_AHEAD);

	while (chunks-- && offset < end) {
		const struct chunk *chunk =
			find(ring, request, offset) ?: start_read(ring, request, offset);

		if (!chunk)
			return;
		offset = chunk->offset + chunk->size;
	}
}

/* Copies what one chunk has of the request from @done on, and returns how much that was. */
static size_t copy_part(struct ring *ring, const struct ring_request *request, size_t done)
{
	uint64_t offset = request->offset + done, skip;
	struct copy copy = { COPY_ON_DEVICE, request->dst + done, .rows = 1 };
	struct chunk *chunk;

	read_ahead(ring, request, offset);
	chunk = find(ring, request, offset);
	if (!chunk)
		return 0;
	wait_for(ring, chunk);
	skip = offset - chunk->offset;
	copy.src = memory_of(ring, chunk) + skip;
	copy.size = MIN(chunk->valid - MIN(chunk->valid, skip), request->size - done);
	if (ring->ops->copy(ring->stream, &copy) || ring->ops->stream_wait(ring->stream))
		return 0;
	return copy.size;
}

size_t ring_copy(struct ring *ring, const struct ring_request *request)
{
	size_t done = 0, part;

	while (done < request->size && (part = copy_part(ring, request, done)))
		done += part;
	return done;
}
