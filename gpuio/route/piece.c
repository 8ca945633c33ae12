#include "gpuio/route/piece.h"

#include "gpuio/util/base.h"

/* The widest pitch that every runtime accepts. */
#define MAX_PITCH INT32_MAX

/* Adds @next to @copy if it continues it, or is one more row of it. */
static bool extend_copy(struct copy *copy, const struct copy *next)
{
	size_t dst_step = (char *)next->dst - (char *)copy->dst;
	size_t src_step = (const char *)next->src - (const char *)copy->src;

	if (copy->rows == 1 && dst_step == copy->size && src_step == copy->size) {
		copy->size += next->size;
		return true;
	}
	if (next->size != copy->size)
		return false;
	if (copy->rows == 1) {
		if (MIN(dst_step, src_step) < copy->size || MAX(dst_step, src_step) > MAX_PITCH)
			return false;
		copy->dst_pitch = dst_step;
		copy->src_pitch = src_step;
	} else if (dst_step != copy->rows * copy->dst_pitch ||
		   src_step != copy->rows * copy->src_pitch) {
		return false;
	}
	copy->rows++;
	return true;
}

static struct copy copy_of(const struct piece *piece, bool write)
{
	char *buffer = span_ptr(&piece->span);

	return (struct copy){
		.direction = write ? COPY_TO_HOST : COPY_TO_DEVICE,
		.dst = write ? piece->staged : buffer,
		.src = write ? buffer : piece->staged,
		.size = piece->span.size,
		.rows = 1,
	};
}

int pieces_copy(const struct transfer *transfer, struct device_stream *stream,
		const struct piece *pieces, size_t count)
{
	const struct device_ops *ops = transfer_device(transfer)->ops;
	const void *allocation = NULL;
	struct copy copy = { 0 };
	int copies = 0, err = 0;

	for (const struct piece *piece = pieces; piece < pieces + count && !err; piece++) {
		struct copy next = copy_of(piece, transfer_writes(transfer));

		if (!piece->staged || !next.size)
			continue;
		if (copies && piece->span.range->allocation == allocation &&
		    extend_copy(&copy, &next))
			continue;
		if (copies++)
			err = ops->copy(stream, &copy);
		copy = next;
		allocation = piece->span.range->allocation;
	}
	if (copies && !err)
		err = ops->copy(stream, &copy);
	return err ?: copies;
}
