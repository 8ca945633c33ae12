/*
 * The route "resident": copies within the GPU, out of a whole copy of the file. It has no file to
 * read and no link to share, so it needs neither a plan nor the pipeline.
 */
#include "gpuio/route/context.h"

/* Up to this, a pread() and a copy are over before the engine has said that its copy is current. */
#define MAX_SMALL (64 * KIB)
/* Each range takes a copy of about 2.5 us. Many short ones go faster when the CPU packs them. */
#define MAX_SHORT_RANGES 256
#define MIN_MEAN_SIZE	 (16 * KIB)

bool route_resident_pays(const struct range *ranges, size_t count)
{
	uint64_t bytes = 0;

	for (size_t i = 0; i < count; i++)
		bytes += ranges[i].size;
	return bytes > MAX_SMALL && (count <= MAX_SHORT_RANGES || bytes / count >= MIN_MEAN_SIZE);
}

static uint64_t bytes_for(const struct resident_bytes *file, const struct range *range)
{
	if (range->offset >= file->size)
		return 0;
	return MIN(range->size, file->size - range->offset);
}

uint64_t route_resident_measure(const struct resident_bytes *file, const struct range *ranges,
				size_t count)
{
	uint64_t bytes = 0;

	for (size_t i = 0; i < count; i++)
		bytes += bytes_for(file, &ranges[i]);
	return bytes;
}

static int copy_and_wait(const struct resident_bytes *file, struct device_stream *stream,
			 const struct range *ranges, size_t count)
{
	const struct device_ops *ops = file->device->ops;
	int err = 0, late;

	for (size_t i = 0; i < count && !err; i++) {
		struct copy copy = { COPY_ON_DEVICE, ranges[i].ptr,
				     .size = bytes_for(file, &ranges[i]), .rows = 1 };

		if (!copy.size)
			continue;
		copy.src = file->start + ranges[i].offset;
		err = ops->copy(stream, &copy);
	}
	late = ops->stream_wait(stream);
	return err ?: late;
}

static int copy_on_own_stream(struct context *context, const struct resident_bytes *file,
			      const struct range *ranges, size_t count)
{
	struct device_stream *stream;
	struct pool_item *item;
	int err = pool_get(&context->resident_streams, true, &item);

	if (err)
		return err;
	if (!item->object && !(err = file->device->ops->stream_create(&stream)))
		item->object = stream;
	if (!err)
		err = copy_and_wait(file, item->object, ranges, count);
	pool_put(&context->resident_streams, item);
	return err;
}

int route_resident_copy(const struct resident_bytes *file, struct range *ranges, size_t count)
{
	const struct device_ops *ops = file->device->ops;
	struct context *context = context_of(file->device);
	struct device_scope scope;
	int err = context ? ops->enter(file->device, &scope) : out_of_memory();

	if (err)
		return err;
	err = copy_on_own_stream(context, file, ranges, count);
	ops->leave(&scope);
	for (size_t i = 0; i < count && !err; i++)
		ranges[i].done = bytes_for(file, &ranges[i]);
	return err;
}
