/*
 * An ioctl's way through the daemon's decoder and then the engine's. The input is a header, the
 * ioctl's argument, and the contents of the memfd in which a list lies.
 */
#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>

#include "gpuio/engine/list.h"
#include "gpuio/protocol/decode.h"
#include "gpuio/util/base.h"
#include "tests/fuzz/fuzz.h"

#define STATUS_SIZE sizeof(struct gpuiofs_ioc_status)
/* The buffer is never touched, so it can be of any size. */
#define BUFFER_BASE ((char *)(UINT64_C(1) << 46))

#define REQUIRE_CLEAN(in, known) \
	REQUIRE(!((in)->flags & ~(known)) && all_zero((in)->reserved, sizeof((in)->reserved)))
#define REQUIRE_TERMINATED(text) REQUIRE(strnlen(text, sizeof(text)) < sizeof(text))
#define IO_FLAGS		 (GPUIOFS_IOC_IO_REQUIRE_P2P | GPUIOFS_IOC_IO_DIRECT)

struct header {
	uint32_t command;
	uint32_t list_on_gpu;
	uint64_t buffer_size;
};

struct scene {
	struct route_memory buffer, home;
	const uint8_t *home_before;
};

static bool refusal(int err)
{
	REQUIRE(err == -EINVAL || err == -EFAULT || err == -E2BIG || err == -ENOTTY);
	REQUIRE(*error_text());
	return false;
}

static void check_import(const struct gpuiofs_ioc_register *in, const struct request_import *out)
{
	bool vmm = out->memory == GPUIOFS_MEMORY_CUDA_VMM;
	bool memfd = out->memory == GPUIOFS_MEMORY_MEMFD;
	bool dmabuf = out->memory == GPUIOFS_MEMORY_HIP_DMABUF;
	wide total = 0, end = (wide)out->offset + out->size;

	REQUIRE_CLEAN(in, GPUIOFS_IOC_REGISTER_FENCE | GPUIOFS_IOC_REGISTER_LISTS);
	REQUIRE_TERMINATED(out->pci);
	REQUIRE(vmm || memfd || dmabuf || out->memory == GPUIOFS_MEMORY_HIP_IPC ||
		out->memory == GPUIOFS_MEMORY_CUDA_IPC);
	REQUIRE(memfd || !(in->flags & GPUIOFS_IOC_REGISTER_LISTS));
	REQUIRE(vmm ? out->piece_count > 0 : out->piece_count == (memfd || dmabuf));
	REQUIRE(out->piece_count <= GPUIOFS_IOC_MAX_PIECES);
	for (uint32_t i = 0; i < out->piece_count; i++) {
		REQUIRE(out->piece_sizes[i] && out->piece_sizes[i] == in->pieces[i].size);
		REQUIRE(!in->pieces[i].reserved);
		total += out->piece_sizes[i];
	}
	REQUIRE(total <= INT64_MAX);
	if (out->adds_pieces) {
		REQUIRE(vmm && out->id && !out->has_fence);
		return;
	}
	REQUIRE(!out->id && out->offset == in->offset && out->size == in->size);
	REQUIRE(out->size && end <= INT64_MAX);
	if (out->piece_count)
		REQUIRE(end <= out->span && total <= out->span && out->span <= INT64_MAX);
	REQUIRE(!memfd || out->span == total);
}

static bool is_inside(const struct gpuiofs_ioc_range *asked, const struct route_memory *buffer)
{
	return (wide)asked->buffer_offset + asked->size <= buffer->size &&
	       (wide)asked->file_offset + asked->size <= INT64_MAX;
}

static void check_range(const struct gpuiofs_ioc_range *asked, const struct route_memory *buffer,
			const struct range *range)
{
	REQUIRE(is_inside(asked, buffer) && !asked->reserved);
	REQUIRE(range->ptr == buffer->base + asked->buffer_offset);
	REQUIRE(range->offset == asked->file_offset && range->size == asked->size);
	REQUIRE(!range->done && !range->error);
}

static bool try_range(const struct gpuiofs_ioc_io *in, const struct request_transfer *request,
		      const struct scene *scene)
{
	struct gpuiofs_ioc_range asked = { in->buffer_offset, in->file_offset, .size = in->size };
	struct range range;
	int err = range_decode(&scene->buffer, request->buffer_offset, request->file_offset,
			       request->size, &range);

	REQUIRE_CLEAN(in, IO_FLAGS);
	REQUIRE(request->shape == SHAPE_RANGE && request->buffer_id == in->buffer_id);
	REQUIRE(!err == is_inside(&asked, &scene->buffer));
	if (err)
		return refusal(err);
	check_range(&asked, &scene->buffer, &range);
	return true;
}

/* Checks the entry against what the client wrote, and gives it an outcome. */
static void run_entry(const struct request_transfer *request, const struct scene *scene,
		      const struct list *list, size_t index, uint8_t *expected)
{
	const uint8_t *before = scene->home_before + request->list_offset;
	struct range *range = &list->ranges[index];
	struct gpuiofs_ioc_named entry = { 0 };

	memcpy(&entry, before + index * list->stride, list->stride);
	check_range(&entry.range, &scene->buffer, range);
	if (request->shape == SHAPE_NAMES) {
		size_t length = strlen(range->name) + 1;

		REQUIRE(!entry.reserved && entry.name_offset + length <= request->list_size);
		REQUIRE(!memcmp(range->name, before + entry.name_offset, length));
	} else {
		REQUIRE(!range->name);
	}
	entry.range.done = range->done = range->size / 2;
	entry.file_size = range->file_size = index + 1;
	entry.range.error = index % 2 ? EIO : 0;
	range->error = -entry.range.error;
	memcpy(expected + request->list_offset + index * list->stride, &entry, list->stride);
}

static bool try_list(const struct gpuiofs_ioc_list *in, const struct request_transfer *request,
		     const struct scene *scene)
{
	const struct route_memory *home = &scene->home;
	uint8_t *expected;
	struct list list;
	int err = list_decode(request, home, &scene->buffer, &list);

	REQUIRE_CLEAN(in, request->shape == SHAPE_NAMES ? 0 : IO_FLAGS);
	REQUIRE(request->buffer_id == in->buffer_id && request->list_id == in->list_id);
	REQUIRE(request->list_size <= GPUIOFS_IOC_MAX_LIST_SIZE);
	REQUIRE(!memcmp(home->base, scene->home_before, home->size));
	if (err)
		return refusal(err);
	REQUIRE(home->device->ops->kind == DEVICE_HOST && list.count == in->count);
	REQUIRE((wide)in->list_offset + in->list_size <= home->size);
	REQUIRE((wide)list.count * list.stride <= in->list_size);

	/* The client rewrites its list at once. Only the entries may come back, as they were. */
	expected = malloc(home->size + 1);
	REQUIRE(expected);
	memset(home->base, 0xff, home->size);
	memset(expected, 0xff, home->size);
	for (size_t i = 0; i < list.count; i++)
		run_entry(request, scene, &list, i, expected);
	list_finish(&list);
	REQUIRE(!memcmp(home->base, expected, home->size));
	free(expected);
	return true;
}

static bool try_transfer(unsigned command, const union ioctl_argument *in,
			 const struct request_transfer *request, const struct scene *scene)
{
	REQUIRE(request->write == (command == GPUIOFS_IOC_WRITE || command == GPUIOFS_IOC_WRITEV));
	REQUIRE((request->shape == SHAPE_NAMES) == (command == GPUIOFS_IOC_READ_FILES));
	/* Only the daemon may set these. */
	REQUIRE(!request->p2p && !request->changing && !request->sync && !request->write_limit);
	if (command == GPUIOFS_IOC_READ || command == GPUIOFS_IOC_WRITE)
		return try_range(&in->io, request, scene);
	return try_list(&in->list, request, scene);
}

static void check_warm(const struct gpuiofs_ioc_warm *in, const struct request *request)
{
	REQUIRE_CLEAN(in, GPUIOFS_IOC_WARM_PAGES);
	REQUIRE_TERMINATED(request->warm.label);
	REQUIRE(request->warm.count && request->warm.count <= ARRAY_SIZE(request->warm.buffer_ids));
	REQUIRE(!request->warm.pages || request->warm.count == 1);
	REQUIRE(!request->transfer.write && request->transfer.buffer_id == in->buffer_ids[0]);
}

static void check_map(const struct gpuiofs_ioc_map *in, const struct request *request)
{
	REQUIRE_CLEAN(in, GPUIOFS_IOC_MAP_COPY_ID);
	REQUIRE(in->flags || (!in->copy_id && !in->read_bytes));
	REQUIRE_TERMINATED(request->map.pci);
	REQUIRE(request->map.runtime == GPUIOFS_RUNTIME_HIP ||
		request->map.runtime == GPUIOFS_RUNTIME_CUDA);
	REQUIRE(request->map.delivery <= GPUIOFS_DELIVER_TABLE);
	REQUIRE(!request->transfer.write && request->transfer.buffer_id == in->buffer_id);
}

static void check_save_add(const struct gpuiofs_ioc_save_add *in, const struct request_save *out)
{
	REQUIRE_CLEAN(in, 0);
	REQUIRE(out->id == in->id && out->size == in->size && out->series == in->series);
	REQUIRE(out->buffer_id == in->buffer_id && out->buffer_offset == in->buffer_offset);
	REQUIRE(out->file_offset == in->file_offset);
}

static void check_save(unsigned command, const union ioctl_argument *in,
		       const struct request_save *out)
{
	REQUIRE_TERMINATED(out->name);
	REQUIRE(!out->mode); /* only the daemon may set it */
	if (command == GPUIOFS_IOC_SAVE_BEGIN) {
		REQUIRE_CLEAN(&in->save_begin, GPUIOFS_IOC_SAVE_DIRECT);
		REQUIRE_TERMINATED(in->save_begin.label);
		REQUIRE(out->size == in->save_begin.size && out->size <= INT64_MAX && !out->id);
	} else if (command == GPUIOFS_IOC_SAVE_ADD) {
		check_save_add(&in->save_add, out);
	} else if (command == GPUIOFS_IOC_SAVE_AFTER) {
		REQUIRE_CLEAN(&in->save_after, 0);
		REQUIRE(out->id == in->save_after.id && (!out->earlier_id || !*out->name));
	} else if (command == GPUIOFS_IOC_SAVE_LIST) {
		REQUIRE_CLEAN(&in->save_list, 0);
	} else {
		REQUIRE_CLEAN(&in->save, GPUIOFS_IOC_SAVE_NOWAIT);
		REQUIRE(out->id == in->save.id && (command != GPUIOFS_IOC_SAVE_SYNC || !out->id));
	}
}

static bool try_ioctl(unsigned command, union ioctl_argument *in, const struct scene *scene)
{
	struct request request;
	int err;

	memset(&request, 0, sizeof(request));
	err = ioctl_decode(command, in, &request);
	REQUIRE((err == -ENOTTY) == !ioctl_has_status(command));
	if (err)
		return refusal(err);
	REQUIRE(!request.tag);
	if (ioctl_is_for_saves(command)) {
		check_save(command, in, &request.save);
		return true;
	}
	switch (request.type) {
	case REQUEST_TRANSFER:
		return try_transfer(command, in, &request.transfer, scene);
	case REQUEST_IMPORT:
		check_import(&in->reg, &request.import);
		return true;
	case REQUEST_WARM:
		check_warm(&in->warm, &request);
		return true;
	case REQUEST_MAP:
		check_map(&in->map, &request);
		return true;
	case REQUEST_RELEASE:
		REQUIRE_CLEAN(&in->unreg, 0);
		REQUIRE(request.release_id == in->unreg.id);
		return true;
	case REQUEST_HELD:
		REQUIRE_CLEAN(&in->held, 0);
		return true;
	default:
		/* No client can configure an engine or steer another's request. */
		REQUIRE(request.type == REQUEST_EVICT);
		REQUIRE_CLEAN(&in->evict, GPUIOFS_IOC_EVICT_PAGES);
		return true;
	}
}

/* FETCH and DISCARD concern no engine, and have a decoder of their own. */
static bool try_fetch(const uint8_t *data, size_t size)
{
	struct gpuiofs_ioc_fetch in;
	int err;

	take(&in, sizeof(in), &data, &size);
	err = ioctl_check_fetch(&in);
	if (err)
		return refusal(err);
	REQUIRE_CLEAN(&in, 0);
	return true;
}

bool try_input(const uint8_t *data, size_t size)
{
	struct device_ops ops = { 0 };
	struct device device = { .ops = &ops };
	static union ioctl_argument argument;
	struct header header;
	struct scene scene;
	size_t length;
	bool accepted;

	take(&header, sizeof(header), &data, &size);
	if (header.command == GPUIOFS_IOC_FETCH)
		return try_fetch(data, size);
	ops.kind = header.list_on_gpu ? DEVICE_CUDA : DEVICE_HOST;
	/* The status is output only. Reading it, or anything after it, is reported. */
	length = ioctl_has_status(header.command) ? _IOC_SIZE(header.command) - STATUS_SIZE : 0;
	REQUIRE(length + STATUS_SIZE <= sizeof(argument));
	ASAN_POISON_MEMORY_REGION(&argument, sizeof(argument));
	ASAN_UNPOISON_MEMORY_REGION(&argument, length);
	take(&argument, length, &data, &size);

	scene = (struct scene){
		.buffer = { &device, BUFFER_BASE, .size = header.buffer_size & INT64_MAX / 2 },
		.home = { &device, malloc(size ?: 1), .size = size },
		.home_before = data,
	};
	REQUIRE(scene.home.base);
	memcpy(scene.home.base, data, size);
	accepted = try_ioctl(header.command, &argument, &scene);
	free(scene.home.base);
	return accepted;
}

static void seed_with_list(unsigned command, const void *argument, const void *list, size_t size)
{
	struct header header = { command, .buffer_size = MIB };
	size_t length = _IOC_SIZE(command) - STATUS_SIZE;
	uint8_t input[2 * sizeof(union ioctl_argument)];

	memcpy(mempcpy(mempcpy(input, &header, sizeof(header)), argument, length), list, size);
	add_seed(input, sizeof(header) + length + size);
}

#define SEED(command, type, ...) \
	seed_with_list(GPUIOFS_IOC_##command, &(struct gpuiofs_ioc_##type){ __VA_ARGS__ }, "", 0)

static void seed_lists(void)
{
	struct gpuiofs_ioc_range ranges[] = { { .size = 1 }, { 4096, GIB, .size = MIB - 4096 } };
	struct {
		struct gpuiofs_ioc_named entries[2];
		char names[8];
	} named = { { { ranges[0], .name_offset = sizeof(named.entries) },
		      { ranges[1], .name_offset = sizeof(named.entries) + 2 } },
		    "a\0b/c.d" };
	struct gpuiofs_ioc_list list = { 1, 2, .list_size = sizeof(ranges), .count = 2 };

	seed_with_list(GPUIOFS_IOC_READV, &list, ranges, sizeof(ranges));
	seed_with_list(GPUIOFS_IOC_WRITEV, &list, ranges, sizeof(ranges));
	list.list_size = sizeof(named);
	seed_with_list(GPUIOFS_IOC_READ_FILES, &list, &named, sizeof(named));
}

void make_seeds(void)
{
	SEED(REGISTER, register, .memory = GPUIOFS_MEMORY_MEMFD, .size = MIB, .piece_count = 1,
	     .pieces = { { .size = MIB } }, .flags = GPUIOFS_IOC_REGISTER_FENCE);
	SEED(REGISTER, register, .memory = GPUIOFS_MEMORY_HIP_IPC, .offset = 1, .size = GIB,
	     .pci = "0000:3b:00.0");
	SEED(REGISTER, register, .memory = GPUIOFS_MEMORY_HIP_DMABUF, .offset = 1, .size = MIB,
	     .piece_count = 1, .pieces = { { .size = 2 * MIB } });
	SEED(REGISTER, register, .memory = GPUIOFS_MEMORY_CUDA_VMM, .size = MIB, .span = GIB,
	     .piece_count = 2, .pieces = { { .size = 2 * MIB }, { .size = 20 * MIB } });
	SEED(REGISTER, register, .memory = GPUIOFS_MEMORY_CUDA_VMM, .id = 1, .piece_count = 1,
	     .pieces = { { .size = 2 * MIB } });
	SEED(UNREGISTER, unregister, .id = 1);
	SEED(READ, io, .buffer_id = 1, .size = MIB, .flags = GPUIOFS_IOC_IO_DIRECT);
	SEED(WRITE, io, .buffer_offset = MIB - 1, .file_offset = INT64_MAX - 1, .size = 1);
	SEED(EVICT, evict, .flags = GPUIOFS_IOC_EVICT_PAGES);
	SEED(WARM, warm, .buffer_ids = { 1, 2 }, .count = 2, .label = "model.safetensors");
	SEED(MAP, map, .runtime = GPUIOFS_RUNTIME_CUDA, .delivery = GPUIOFS_DELIVER_COPY);
	SEED(MAP, map, .runtime = GPUIOFS_RUNTIME_CUDA, .flags = GPUIOFS_IOC_MAP_COPY_ID,
	     .copy_id = 1, .read_bytes = 1);
	SEED(HELD, held, .index = 1);
	SEED(SAVE_BEGIN, save_begin, .size = GIB, .name = "model", .label = "/mnt/model");
	SEED(SAVE_ADD, save_add, .id = 1, .buffer_id = 2, .size = MIB, .series = 3);
	SEED(SAVE_AFTER, save_after, .id = 1, .earlier_id = 2);
	SEED(SAVE_AFTER, save_after, .id = 1, .name = "shard", .size = 1, .timeout_ms = 1);
	SEED(SAVE_COMMIT, save, .id = 1);
	SEED(SAVE_WAIT, save, .id = 1, .flags = GPUIOFS_IOC_SAVE_NOWAIT);
	SEED(SAVE_ABANDON, save, .id = 1);
	SEED(SAVE_CLOSE, save, .id = 1);
	SEED(SAVE_SYNC, save, .id = 0);
	SEED(SAVE_LIST, save_list, .index = 1);
	SEED(FETCH, fetch, .flags = 0);
	seed_lists();
}
