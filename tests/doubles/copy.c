/* Copies, fills and storage transfers. Addresses are checked when queued and again when run. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "tests/doubles/core.h"

/* The real driver sends a plain host-to-device copy up to this size through the compute engine. */
#define INLINE_COPY_MAX 24576
/* And it takes a small pageable source before the call returns, without waiting for the stream. */
#define STAGED_COPY_MAX (64 * KIB)
#define MAX_PITCH	INT_MAX

/* What the call says that an address is, and what it turns out to be. */
enum side {
	SIDE_ANY,
	SIDE_HOST,
	SIDE_DEVICE
};
enum place {
	PLACE_INVALID,
	PLACE_PAGEABLE,
	PLACE_PINNED,
	PLACE_DEVICE
};

struct transfer {
	struct work work;
	char *dst;
	const char *src; /* NULL for a fill */
	size_t size, rows, dst_pitch, src_pitch;
	enum side dst_side, src_side;
	enum place dst_place, src_place;
	unsigned char fill;
	bool async;
	char staged[];
};

/* Only the pieces of one reservation may be crossed; two adjacent pins may not. */
static enum place place_of(const char *ptr, size_t size, bool write)
{
	const struct region *first = region_at(ptr), *region = first;

	if (!first)
		return PLACE_PAGEABLE;
	while (write ? region->writable : region->readable) {
		const char *end = region->range.base + region->range.size;

		if ((size_t)(end - ptr) >= size)
			return first->kind >= REGION_HOST ? PLACE_PINNED : PLACE_DEVICE;
		region = first->piece ? region_at(end) : NULL;
		if (!region || region->reservation.base != first->reservation.base)
			break;
	}
	return PLACE_INVALID;
}

static enum place check_side(const char *ptr, size_t span, enum side side, bool write)
{
	enum place place = place_of(ptr, span, write);

	if (!ptr || (side == SIDE_DEVICE && place == PLACE_PAGEABLE) ||
	    (side == SIDE_HOST && region_on_device(region_at(ptr))))
		return PLACE_INVALID;
	return place;
}

static enum place check_dst(const struct transfer *copy)
{
	return check_side(copy->dst, (copy->rows - 1) * copy->dst_pitch + copy->size,
			  copy->dst_side, true);
}

static enum place check_src(const struct transfer *copy)
{
	if (!copy->src)
		return PLACE_DEVICE;
	return check_side(copy->src, (copy->rows - 1) * copy->src_pitch + copy->size,
			  copy->src_side, false);
}

/* Where the bytes of @ptr are. Cuts *@size at the end of their region. */
static char *bytes_of(const char *ptr, size_t *size)
{
	const struct region *region = region_at(ptr);

	if (!region)
		return (char *)ptr;
	*size = MIN(*size, (size_t)(region->range.base + region->range.size - ptr));
	return region->bytes + (ptr - region->range.base);
}

static void move_row(const struct transfer *copy, size_t row)
{
	const char *src = copy->src ? copy->src + row * copy->src_pitch : NULL;
	const struct region *source = region_at(src);
	char *dst = copy->dst + row * copy->dst_pitch;

	for (size_t done = 0, part; done < copy->size; done += part) {
		char *to, *from;

		part = copy->size - done;
		to = bytes_of(dst + done, &part);
		from = src ? bytes_of(src + done, &part) : NULL;
		if (!from)
			memset(to, copy->fill, part);
		else if (source && source->file)
			pinned_read(source, to, from, part);
		else
			memmove(to, from, part);
	}
}

static void corrupt(const char *ptr)
{
	size_t one = 1;

	*bytes_of(ptr, &one) ^= 0x5a;
}

static CUresult run_copy(struct work *work)
{
	const struct transfer *copy = (struct transfer *)work;
	unsigned injected = copy->async && copy->src ? fault("dma") : 0;
	CUresult result = CUDA_SUCCESS;

	if (injected && injected != FAULT_CORRUPTS)
		return injected;
	pthread_rwlock_rdlock(&regions_lock);
	if (check_dst(copy) != copy->dst_place || check_src(copy) != copy->src_place) {
		violation("the memory of a copy to %p went away before the copy ran",
			  (void *)copy->dst);
		result = CUDA_ERROR_ILLEGAL_ADDRESS;
	}
	for (size_t row = 0; !result && row < copy->rows; row++)
		move_row(copy, row);
	if (!result && injected)
		corrupt(copy->dst + copy->size / 2);
	pthread_rwlock_unlock(&regions_lock);
	return result;
}

static void count(const struct transfer *copy, CUstream stream)
{
	bool from_device = copy->src_place == PLACE_DEVICE;
	bool to_device = copy->dst_place == PLACE_DEVICE;
	size_t size = copy->size * copy->rows;
	int device = context_current()->physical;

	counters->copies += !!copy->src;
	counters->pageable_copies +=
		copy->src_place == PLACE_PAGEABLE || copy->dst_place == PLACE_PAGEABLE;
	if (from_device && to_device) {
		counters->kernels++;
	} else if (from_device) {
		counters->bytes_to_host += size;
		trace("to_host", device, copy->dst, size, stream);
	} else if (to_device) {
		counters->bytes_to_device += size;
		trace("to_device", device, copy->src, size, stream);
		counters->stalls += !flavor.hip && copy->rows == 1 && copy->size <= INLINE_COPY_MAX;
	}
}

static CUresult submit(const char *function, struct transfer copy, CUstream stream)
{
	struct transfer *queued;
	bool staged, wait;

	TRY(need_context(function, copy.async && copy.src ? "copy" : NULL));
	TRY(stream_resolve(&stream));
	if (!copy.size || !copy.rows)
		return CUDA_SUCCESS;
	pthread_rwlock_rdlock(&regions_lock);
	copy.dst_place = check_dst(&copy);
	copy.src_place = check_src(&copy);
	pthread_rwlock_unlock(&regions_lock);
	if (copy.dst_place == PLACE_INVALID || copy.src_place == PLACE_INVALID)
		return CUDA_ERROR_INVALID_VALUE;
	count(&copy, stream);

	staged = copy.src && copy.src_place == PLACE_PAGEABLE && copy.rows == 1 &&
		 copy.size <= STAGED_COPY_MAX;
	wait = !copy.async || copy.dst_place == PLACE_PAGEABLE ||
	       (copy.src_place == PLACE_PAGEABLE && !staged);
	queued = must_allocate(sizeof(*queued) + (staged ? copy.size : 0));
	*queued = copy;
	queued->work.run = run_copy;
	if (staged)
		queued->src = memcpy(queued->staged, copy.src, copy.size);
	stream_push(stream, &queued->work);
	return wait ? stream_drain(stream) : CUDA_SUCCESS;
}

static struct transfer plain(enum side to, CUdeviceptr dst, enum side from, CUdeviceptr src,
			     size_t size, bool async)
{
	/* A NULL source is invalid, not a fill. */
	return (struct transfer){ .dst = src ? (char *)dst : NULL,
				  .src = (char *)src,
				  .size = size,
				  .rows = 1,
				  .dst_side = to,
				  .src_side = from,
				  .async = async };
}

#define COPY(to, from, async, stream) \
	submit(__func__, plain(to, (CUdeviceptr)dst, from, (CUdeviceptr)src, size, async), stream)

CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t size)
{
	return COPY(SIDE_ANY, SIDE_ANY, false, NULL);
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream)
{
	return COPY(SIDE_ANY, SIDE_ANY, true, stream);
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr dst, const void *src, size_t size)
{
	return COPY(SIDE_DEVICE, SIDE_HOST, false, NULL);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr dst, const void *src, size_t size, CUstream stream)
{
	return COPY(SIDE_DEVICE, SIDE_HOST, true, stream);
}

CUresult cuMemcpy_ptds(CUdeviceptr dst, CUdeviceptr src, size_t size)
{
	return COPY(SIDE_ANY, SIDE_ANY, false, PER_THREAD(NULL));
}

CUresult cuMemcpyAsync_ptsz(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream)
{
	return COPY(SIDE_ANY, SIDE_ANY, true, PER_THREAD(stream));
}

CUresult cuMemcpyHtoD_v2_ptds(CUdeviceptr dst, const void *src, size_t size)
{
	return COPY(SIDE_DEVICE, SIDE_HOST, false, PER_THREAD(NULL));
}

CUresult cuMemcpyHtoDAsync_v2_ptsz(CUdeviceptr dst, const void *src, size_t size, CUstream stream)
{
	return COPY(SIDE_DEVICE, SIDE_HOST, true, PER_THREAD(stream));
}

CUresult cuMemcpyDtoH_v2(void *dst, CUdeviceptr src, size_t size)
{
	return COPY(SIDE_HOST, SIDE_DEVICE, false, NULL);
}

CUresult cuMemcpyDtoHAsync_v2(void *dst, CUdeviceptr src, size_t size, CUstream stream)
{
	return COPY(SIDE_HOST, SIDE_DEVICE, true, stream);
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr dst, CUdeviceptr src, size_t size)
{
	return COPY(SIDE_DEVICE, SIDE_DEVICE, false, NULL);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream)
{
	return COPY(SIDE_DEVICE, SIDE_DEVICE, true, stream);
}

static enum side side_of(CUmemorytype type)
{
	if (type == CU_MEMORYTYPE_UNIFIED)
		return SIDE_ANY;
	return type == CU_MEMORYTYPE_HOST ? SIDE_HOST : SIDE_DEVICE;
}

CUresult cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D *plan, CUstream stream)
{
	enum side to = side_of(plan->dstMemoryType), from = side_of(plan->srcMemoryType);
	CUdeviceptr dst = to == SIDE_HOST ? (CUdeviceptr)plan->dstHost : plan->dstDevice;
	CUdeviceptr src = from == SIDE_HOST ? (CUdeviceptr)plan->srcHost : plan->srcDevice;
	struct transfer copy = plain(to, dst + plan->dstY * plan->dstPitch + plan->dstXInBytes,
				     from, src + plan->srcY * plan->srcPitch + plan->srcXInBytes,
				     plan->WidthInBytes, true);

	if (MIN(plan->dstPitch, plan->srcPitch) < copy.size ||
	    MAX(plan->dstPitch, plan->srcPitch) > MAX_PITCH)
		return CUDA_ERROR_INVALID_VALUE;
	copy.rows = plan->Height;
	copy.dst_pitch = plan->dstPitch;
	copy.src_pitch = plan->srcPitch;
	return submit(__func__, copy, stream);
}

static struct transfer fill(CUdeviceptr dst, unsigned char value, size_t size, bool async)
{
	return (struct transfer){ .dst = (char *)dst,
				  .size = size,
				  .rows = 1,
				  .dst_side = SIDE_DEVICE,
				  .fill = value,
				  .async = async };
}

CUresult cuMemsetD8_v2(CUdeviceptr dst, unsigned char value, size_t size)
{
	return submit(__func__, fill(dst, value, size, false), NULL);
}

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char value, size_t size, CUstream stream)
{
	return submit(__func__, fill(dst, value, size, true), stream);
}

bool double_storage_accepts(const void *ptr, size_t size)
{
	const struct region *region;
	bool accepted;

	pthread_rwlock_rdlock(&regions_lock);
	region = region_at(ptr);
	accepted = region_on_device(region) && place_of(ptr, size, false) == PLACE_DEVICE &&
		   (settings->p2p_imports ||
		    (region->kind != REGION_IMPORT && (!region->piece || region->handle_types)));
	pthread_rwlock_unlock(&regions_lock);
	return accepted;
}

/* The kernel's own checks on direct I/O stand in for the driver's. */
static ssize_t storage_move(int fd, bool write, char *ptr, size_t size, off_t offset, bool spoil)
{
	size_t done = 0, part = 0;
	ssize_t moved = 0;

	if (place_of(ptr, size, !write) == PLACE_INVALID)
		return -EFAULT;
	if (spoil && write)
		corrupt(ptr);
	while (done < size && (size_t)moved == part) {
		char *bytes;

		part = size - done;
		bytes = bytes_of(ptr + done, &part);
		moved = write ? pwrite(fd, bytes, part, offset + done)
			      : pread(fd, bytes, part, offset + done);
		done += MAX(moved, 0);
	}
	if (spoil && (write || done))
		corrupt(ptr);
	return done || moved >= 0 ? (ssize_t)done : -errno;
}

ssize_t double_storage(int fd, bool write, void *ptr, size_t size, off_t offset, bool posix)
{
	unsigned injected = posix ? 0 : fault("p2p");
	ssize_t moved;

	if (injected && injected != FAULT_CORRUPTS)
		return -(ssize_t)injected;
	if (settings->p2p_max)
		size = MIN(size, (size_t)settings->p2p_max);
	pthread_rwlock_rdlock(&regions_lock);
	moved = storage_move(fd, write, ptr, size, offset, injected && size);
	pthread_rwlock_unlock(&regions_lock);
	if (!posix && moved >= 0) {
		counters->p2p_transfers++;
		counters->p2p_bytes += moved;
	}
	return moved;
}
