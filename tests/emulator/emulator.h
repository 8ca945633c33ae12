/*
 * AMD's kernel driver and two GPUs, in a library that is preloaded beneath the real HIP runtime.
 * It is inert until a process opens /dev/kfd with GPUIOFS_EMULATOR set. Tests control it as they
 * do a double (tests/doubles/control.h). docs/testing-gpus.md says what it shows and what not.
 *
 * libc.c and drm.c are the ways in. ioctl.c hands each request to the file of its subject. One
 * thread, in queue.c, plays both GPUs: sdma.c their copy engines, and aql.c their compute queues.
 *
 * Lock order: the driver's, then the events'.
 */
#ifndef TESTS_EMULATOR_EMULATOR_H
#define TESTS_EMULATOR_EMULATOR_H

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "gpuio/util/base.h"
#include "tests/doubles/control.h"
#include "tests/emulator/kfd_abi.h"

/* As in the topology that tests/harness/_emulator.py writes. */
#define GPUS	     2
#define FIRST_GPU_ID 1001
#define VRAM_SIZE    (UINT64_C(16) << 30)

#define PAGE ((size_t)4096)

#define load(ptr)	  __atomic_load_n(ptr, __ATOMIC_ACQUIRE)
#define store(ptr, value) __atomic_store_n(ptr, value, __ATOMIC_RELEASE)

/* What would make the real driver end the process. */
#define fatal(...) (violation(__VA_ARGS__), abort())

/* A request's handler returns 0 or -errno. */
typedef int handler(void *argument);

/* ioctl.c */
extern pthread_mutex_t driver_lock;
int kfd_ioctl(unsigned number, void *argument);

/* libc.c. These bypass its replacements of mmap() and munmap(). */
void *raw_mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset);
int raw_munmap(void *address, size_t size);

/*
 * buffer.c, with the driver's lock held
 */

#define METADATA_SIZE 272

/* In the page after a buffer's bytes, so that its file can stand for a dma-buf. */
struct trailer {
	uint64_t size, token;
	uint32_t gpu_id, flags;
	uint32_t export_flags;
	char metadata[METADATA_SIZE];
};

struct buffer {
	uint32_t id;
	uint64_t address, size;
	uint32_t gpu_id, flags;
	unsigned mapped; /* a bit for each GPU */
	bool imported;
	char *bytes;
	struct trailer *trailer; /* NULL for a userptr */
	struct buffer *prev, *next;
};

extern struct buffer *buffers; /* the newest first */

struct buffer *buffer_of(uint64_t handle);
uint64_t buffer_handle(const struct buffer *buffer);
uint64_t buffer_mmap_offset(const struct buffer *buffer);
/* These two return a descriptor that stands for a dma-buf, or -errno. */
int buffer_open(uint64_t token);
int buffer_export(const struct buffer *buffer);
int buffer_describe(int fd, struct trailer *out);
int buffer_import(int fd, uint64_t address, struct buffer **out);
void buffer_free(struct buffer *buffer);
void *buffer_mmap(void *address, size_t size, int protection, int flags, uint64_t offset);
handler kfd_available_memory, kfd_alloc_memory, kfd_free_memory, kfd_map_memory, kfd_unmap_memory;

/* share.c */
handler kfd_export_dmabuf, kfd_dmabuf_info, kfd_import_dmabuf, kfd_ipc_export, kfd_ipc_import;

/* storage.c, without the lock */
handler kfd_storage;

/*
 * svm.c, with the lock held
 */

struct svm_range {
	uint64_t start, end;
	bool file, writable;
	struct svm_range *prev, *next;
};

handler kfd_svm;
const struct svm_range *svm_find(uint64_t address);
/* Whether a range has a page that cannot be faulted in, which stops all of the process's queues. */
bool svm_is_broken(void);
/* The process is about to unmap these addresses. Takes the lock. */
void svm_unmapping(const void *address, size_t size);

/*
 * page_table.c: memory as @gpu sees it, with the lock held. What is not mapped is a fatal fault.
 */

struct buffer *gpu_buffer_at(uint64_t address);
void *gpu_pointer(unsigned gpu, uint64_t address);
/* False if a file shrank under the copy, which must then be repeated. */
bool gpu_copy(unsigned gpu, uint64_t dst, uint64_t src, uint64_t size);
void gpu_fill(unsigned gpu, uint64_t dst, uint64_t size, const void *pattern, size_t period);

/* A box of bytes. The pitches are those of a row and of a slice. */
struct rectangle {
	uint64_t dst, dst_pitch[2];
	uint64_t src, src_pitch[2];
	uint64_t width, height, depth;
};

bool gpu_copy_rectangle(unsigned gpu, const struct rectangle *box);

/*
 * queue.c, sdma.c, aql.c and kernel.c, with the lock held
 */

struct queue {
	bool live, sdma;
	unsigned gpu;
	uint64_t ring, ring_size, read_index, write_index; /* the GPU's addresses */
	uint64_t position;				   /* bytes for SDMA, packets for AQL */
};

handler kfd_create_queue, kfd_destroy_queue;
/* Makes the GPUs' thread poll the queues now. Needs no lock. */
void queues_wake(void);

/* These run the packet at the queue's position, and move on. False if it has to wait. */
bool sdma_step(struct queue *queue);
bool aql_step(struct queue *queue);
bool sdma_is_at_copy(const struct queue *queue);

/* Before the first kernel, on a thread of the runtime. */
void kernel_setup(void);
/* False if the kernel is still waiting. */
bool kernel_run(unsigned gpu, uint64_t descriptor, uint64_t arguments);

/* event.c, which has its own lock */
handler kfd_create_event, kfd_destroy_event, kfd_set_event, kfd_reset_event, kfd_wait_events;
void event_set(uint32_t id);

/* The clock of all timestamps. */
uint64_t gpu_clock(void);

#endif
