/* The packets of a gfx9 copy engine. Sizes and pitches are stored minus one. */
#include "tests/emulator/emulator.h"

enum operation {
	SDMA_NOP = 0,
	SDMA_COPY = 1,
	SDMA_FENCE = 5,
	SDMA_TRAP = 6,
	SDMA_POLL = 8,
	SDMA_ATOMIC = 10,
	SDMA_FILL = 11,
	SDMA_TIMESTAMP = 13,
	SDMA_CACHE = 17,
};

#define COPY_LINEAR    0
#define COPY_RECTANGLE 4

static uint64_t bits(uint32_t word, unsigned first, unsigned count)
{
	return word >> first & ((1U << count) - 1);
}

static uint64_t wide(const uint32_t *words)
{
	return words[0] | (uint64_t)words[1] << 32;
}

/* Each of these returns the packet's length in words, or 0 if it has to wait. */

static unsigned copy_linear(unsigned gpu, const uint32_t *packet)
{
	if (!gpu_copy(gpu, wide(packet + 5), wide(packet + 3), bits(packet[1], 0, 30) + 1))
		return 0;
	counters->copies++;
	return 7;
}

/* Five words place one side of the copy, in elements of 1 << @shift bytes. */
static uint64_t corner(const uint32_t *side, unsigned shift, uint64_t pitch[2])
{
	pitch[0] = (bits(side[3], 13, 19) + 1) << shift;
	pitch[1] = (bits(side[4], 0, 28) + 1) << shift;
	return wide(side) + (bits(side[2], 0, 14) << shift) + bits(side[2], 16, 14) * pitch[0] +
	       bits(side[3], 0, 11) * pitch[1];
}

static unsigned copy_rectangle(unsigned gpu, const uint32_t *packet)
{
	unsigned shift = bits(packet[0], 29, 3);
	struct rectangle box = {
		.width = (bits(packet[11], 0, 14) + 1) << shift,
		.height = bits(packet[11], 16, 14) + 1,
		.depth = bits(packet[12], 0, 11) + 1,
	};

	box.src = corner(packet + 1, shift, box.src_pitch);
	box.dst = corner(packet + 6, shift, box.dst_pitch);
	if (!gpu_copy_rectangle(gpu, &box))
		return 0;
	counters->copies++;
	return 13;
}

/* The runtime polls memory only for equality, and a register only to flush a cache. */
static unsigned poll(unsigned gpu, const uint32_t *packet)
{
	if (bits(packet[0], 31, 1) &&
	    (load((uint32_t *)gpu_pointer(gpu, wide(packet + 1))) & packet[4]) != packet[3])
		return 0;
	return 6;
}

static unsigned run(unsigned gpu, const uint32_t *packet)
{
	switch (bits(packet[0], 0, 8)) {
	case SDMA_NOP:
		return 1 + bits(packet[0], 16, 14);
	case SDMA_COPY:
		if (bits(packet[0], 8, 8) == COPY_LINEAR)
			return copy_linear(gpu, packet);
		if (bits(packet[0], 8, 8) == COPY_RECTANGLE)
			return copy_rectangle(gpu, packet);
		break;
	case SDMA_FENCE:
		store((uint32_t *)gpu_pointer(gpu, wide(packet + 1)), packet[3]);
		return 4;
	case SDMA_TRAP:
		event_set(bits(packet[1], 0, 28));
		return 2;
	case SDMA_POLL:
		return poll(gpu, packet);
	case SDMA_ATOMIC: /* always an addition */
		__atomic_add_fetch((uint64_t *)gpu_pointer(gpu, wide(packet + 1)), wide(packet + 3),
				   __ATOMIC_ACQ_REL);
		return 8;
	case SDMA_FILL:
		gpu_fill(gpu, wide(packet + 1), (bits(packet[4], 2, 20) + 1) * 4, packet + 3, 4);
		return 5;
	case SDMA_TIMESTAMP:
		store((uint64_t *)gpu_pointer(gpu, wide(packet + 1)), gpu_clock());
		return 3;
	case SDMA_CACHE:
		return 5;
	default:
		break;
	}
	fatal("the SDMA packet %#x is not emulated", packet[0]);
}

/* The runtime pads the ring's end, so no packet wraps. */
static const uint32_t *current(const struct queue *queue)
{
	return gpu_pointer(queue->gpu, queue->ring + queue->position % queue->ring_size);
}

bool sdma_is_at_copy(const struct queue *queue)
{
	return bits(*current(queue), 0, 8) == SDMA_COPY;
}

bool sdma_step(struct queue *queue)
{
	unsigned words = run(queue->gpu, current(queue));

	queue->position += words * sizeof(uint32_t);
	return words;
}
