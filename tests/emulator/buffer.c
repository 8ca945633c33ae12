/* Buffer objects. Each but a userptr is a sparse file of the shared directory. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utlist.h>

#include "tests/emulator/emulator.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

/* An offset for mmap() has the buffer's id above this many bits. */
#define ID_SHIFT 36

struct buffer *buffers;
static uint64_t vram_used[GPUS];

struct buffer *buffer_of(uint64_t handle)
{
	struct buffer *buffer;

	DL_SEARCH_SCALAR(buffers, buffer, id, (uint32_t)handle);
	return buffer;
}

uint64_t buffer_handle(const struct buffer *buffer)
{
	return (uint64_t)buffer->gpu_id << 32 | buffer->id;
}

uint64_t buffer_mmap_offset(const struct buffer *buffer)
{
	return (uint64_t)buffer->id << ID_SHIFT;
}

static const char *file_name(uint64_t token, char name[32])
{
	snprintf(name, 32, "memory.%016" PRIx64, token);
	return name;
}

static void account(const struct buffer *buffer, int sign)
{
	if (buffer->imported) {
		counters->imports += sign;
	} else if (buffer->flags & KFD_MEMORY_VRAM) {
		vram_used[buffer->gpu_id - FIRST_GPU_ID] += sign * buffer->size;
		counters->allocations += sign;
		counters->allocated_bytes += sign * (int64_t)buffer->size;
	}
}

static struct buffer *add(struct buffer wanted)
{
	static uint32_t last_id;
	struct buffer *buffer = malloc(sizeof(*buffer));

	if (!buffer)
		abort();
	*buffer = wanted;
	buffer->id = ++last_id;
	DL_PREPEND(buffers, buffer);
	account(buffer, 1);
	return buffer;
}

/* The mapping keeps a lock, by which the tests tell a live file from a dead process's. */
static int map_file(struct buffer *buffer, int fd)
{
	char *bytes =
		raw_mmap(NULL, buffer->size + PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (bytes == MAP_FAILED)
		return -ENOMEM;
	madvise(bytes, buffer->size + PAGE, MADV_DONTFORK);
	flock(fd, LOCK_SH);
	buffer->bytes = bytes;
	buffer->trailer = (struct trailer *)(bytes + buffer->size);
	return 0;
}

static int create_file(struct buffer *buffer)
{
	uint64_t token;
	char name[32];
	int fd = -1, err;

	if (getrandom(&token, sizeof(token), 0) > 0)
		fd = control_file(file_name(token, name), O_CREAT | O_EXCL);
	if (fd < 0)
		return -ENOMEM;
	err = ftruncate(fd, buffer->size + PAGE) ? -ENOMEM : map_file(buffer, fd);
	close(fd);
	if (err)
		control_unlink(name);
	else
		*buffer->trailer = (struct trailer){ buffer->size,  token, buffer->gpu_id,
						     buffer->flags, 0,	   "" };
	return err;
}

int buffer_open(uint64_t token)
{
	char name[32];
	int fd = control_file(file_name(token, name), 0);

	return fd < 0 ? -errno : fd;
}

int buffer_export(const struct buffer *buffer)
{
	return buffer && buffer->trailer ? buffer_open(buffer->trailer->token) : -EINVAL;
}

int buffer_describe(int fd, struct trailer *out)
{
	struct stat st;

	if (fstat(fd, &st) || pread(fd, out, sizeof(*out), st.st_size - PAGE) != sizeof(*out))
		return -EINVAL;
	return out->size + PAGE == (uint64_t)st.st_size && out->token ? 0 : -EINVAL;
}

int buffer_import(int fd, uint64_t address, struct buffer **out)
{
	struct buffer wanted = { .address = address, .imported = true };
	struct trailer trailer;
	int err = buffer_describe(fd, &trailer);

	if (err)
		return err;
	wanted.size = trailer.size;
	wanted.gpu_id = trailer.gpu_id;
	wanted.flags = trailer.flags;
	err = map_file(&wanted, fd);
	if (err)
		return err;
	*out = add(wanted);
	counters->imports_opened++;
	return 0;
}

void buffer_free(struct buffer *buffer)
{
	char name[32];

	if (buffer->trailer && !buffer->imported)
		control_unlink(file_name(buffer->trailer->token, name));
	if (buffer->trailer)
		raw_munmap(buffer->bytes, buffer->size + PAGE);
	account(buffer, -1);
	DL_DELETE(buffers, buffer);
	free(buffer);
}

/* An offset of no buffer names doorbells, events or registers, and gets plain memory. */
void *buffer_mmap(void *address, size_t size, int protection, int flags, uint64_t offset)
{
	struct buffer *buffer = offset < KFD_MMAP_EVENTS ? buffer_of(offset >> ID_SHIFT) : NULL;
	char *map = raw_mmap(address, size, protection,
			     (flags & MAP_FIXED) | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (map == MAP_FAILED || !buffer || !buffer->trailer)
		return map;
	/* With no old size this maps the same pages again, so no descriptor has to stay open. */
	map = mremap(buffer->bytes + (offset - buffer_mmap_offset(buffer)), 0, size,
		     MREMAP_MAYMOVE | MREMAP_FIXED, map);
	if (map != MAP_FAILED)
		mprotect(map, size, protection);
	return map;
}

int kfd_available_memory(void *argument)
{
	struct kfd_available_memory *out = argument;

	out->bytes = VRAM_SIZE - vram_used[out->gpu_id - FIRST_GPU_ID];
	return 0;
}

int kfd_alloc_memory(void *argument)
{
	struct kfd_alloc_memory *request = argument;
	struct buffer *buffer, wanted = { .address = request->address,
					  .size = align_up(request->size, PAGE),
					  .gpu_id = request->gpu_id,
					  .flags = request->flags };
	int err;

	if (wanted.flags & KFD_MEMORY_USERPTR) {
		/* The driver faults these pages in for writing, whatever the flags say. */
		wanted.bytes = (char *)request->mmap_offset;
		err = madvise(wanted.bytes, wanted.size, MADV_POPULATE_WRITE) ? -EPERM : 0;
		counters->pins_made += !err;
	} else if (wanted.flags & KFD_MEMORY_VRAM &&
		   !range_fits(vram_used[wanted.gpu_id - FIRST_GPU_ID], wanted.size, VRAM_SIZE)) {
		err = -ENOMEM;
	} else {
		err = create_file(&wanted);
	}
	if (err)
		return err;
	buffer = add(wanted);
	request->handle = buffer_handle(buffer);
	request->mmap_offset = buffer_mmap_offset(buffer);
	return 0;
}

int kfd_free_memory(void *argument)
{
	struct buffer *buffer = buffer_of(*(uint64_t *)argument);

	if (!buffer)
		return -EINVAL;
	buffer_free(buffer);
	return 0;
}

static int set_mapped(struct kfd_map_memory *request, bool mapped)
{
	struct buffer *buffer = buffer_of(request->handle);

	if (!buffer)
		return -EINVAL;
	for (request->done = 0; request->done < request->count; request->done++) {
		unsigned bit = 1U << (request->gpu_ids[request->done] - FIRST_GPU_ID);

		buffer->mapped = mapped ? buffer->mapped | bit : buffer->mapped & ~bit;
	}
	return 0;
}

int kfd_map_memory(void *argument)
{
	return set_mapped(argument, true);
}

int kfd_unmap_memory(void *argument)
{
	return set_mapped(argument, false);
}
