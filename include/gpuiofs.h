/*
 * libgpuiofs: moves bytes between files and GPU or host memory.
 *
 * Every function is thread-safe and returns a value >= 0, or -errno with an error message in
 * gpuiofs_last_error(). Flags of 0 are the default, and unknown flags are refused. The library
 * prints nothing, installs no signal handler and leaves the calling thread's current device alone.
 * No function is a cancellation point, or fails with -EINTR.
 *
 * A transfer takes any offset, length and address. It finishes whole and is short only at end of
 * file; an error is never reported as a short success. No byte outside its range changes, and once
 * it has returned nothing more touches the buffer. Only the stream calls are ordered with the
 * application's streams.
 *
 * No struct changes its size or layout. Reserved fields are outputs that are zero in this version.
 * A later one may add flags, operations, routes and reasons, so expect values that are not listed.
 */
#ifndef GPUIOFS_H
#define GPUIOFS_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/uio.h>

#include "gpuiofs_ioctl.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The library's version, as "MAJOR.MINOR.PATCH". */
const char *gpuiofs_version(void);

/* This thread's last failure, as a message that names the cause. Valid until its next call. */
const char *gpuiofs_last_error(void);

/*
 * Memory
 */

/*
 * Host memory shared with the daemon, pinned when a GPU runtime is in use. It needs no
 * registration, its contents start undefined, and a forked child does not inherit it. It is aligned
 * to 64 bytes, and to 4096 from that size on. Free it only when no transfer uses it; NULL is
 * ignored.
 */
int gpuiofs_host_alloc(size_t size, unsigned flags, void **out);
int gpuiofs_host_free(void *ptr);

/*
 * Registers any memory; optional, and faster for repeated use. -EEXIST if it overlaps a registered
 * buffer. A transfer that starts in a registered buffer must end in it. Unregister before freeing:
 * that waits for transfers in flight, queued ones included, and returns once no other process maps
 * the memory.
 */
int gpuiofs_buffer_register(void *ptr, size_t size, unsigned flags);
int gpuiofs_buffer_unregister(void *ptr);

struct gpuiofs_buffer_info {
	uint64_t registration; /* numbers the registered buffer, and is never reused; 0 if none */
	int32_t device;	       /* the GPU's ordinal in this process; -1 for host memory */
	uint8_t uuid[16];      /* the GPU's; zero if its runtime gives none */
	uint32_t reserved[9];
};

/* Describes the memory of a range, or fails as a transfer would if no one buffer holds it. */
int gpuiofs_buffer_query(const void *ptr, size_t size, struct gpuiofs_buffer_info *out);

/*
 * Files
 */

#define GPUIOFS_REQUIRE_DAEMON 1u /* fail with -EOPNOTSUPP rather than work locally */
#define GPUIOFS_REQUIRE_P2P    2u /* fail with -EOPNOTSUPP rather than take another route */

struct gpuiofs_file;

/*
 * @fd is a regular file or block device, on a gpuiofs mount or not. It stays the caller's, who
 * keeps it open, and its O_DIRECT as it is, until the handle is unregistered. @flags apply to every
 * transfer on the handle. Unregistering waits for those in flight, queued ones included. A handle
 * is never reused: a stale or made-up one gets -EBADF.
 */
int gpuiofs_file_register(int fd, unsigned flags, struct gpuiofs_file **out);
int gpuiofs_file_unregister(struct gpuiofs_file *file);

/* Return the bytes moved. A write on an O_APPEND descriptor is refused with -EINVAL. */
ssize_t gpuiofs_read(struct gpuiofs_file *file, void *dst, size_t size, off_t offset);
ssize_t gpuiofs_write(struct gpuiofs_file *file, const void *src, size_t size, off_t offset);

struct gpuiofs_range {
	void *ptr;
	size_t size;
	off_t offset;
	ssize_t result; /* out: bytes moved, or -errno */
};

/*
 * Move any number of ranges, in any buffers, in no particular order. Only writes to a FUSE store go
 * in the file's order, because such a store may require it. Return the total bytes, or the error of
 * the first range that failed; the others are still moved, and each has its result. @flags are
 * GPUIOFS_REQUIRE_*, added to the file's.
 */
ssize_t gpuiofs_readv(struct gpuiofs_file *file, struct gpuiofs_range *ranges, size_t count,
		      unsigned flags);
ssize_t gpuiofs_writev(struct gpuiofs_file *file, struct gpuiofs_range *ranges, size_t count,
		       unsigned flags);

struct gpuiofs_named {
	const char *name;
	void *ptr;
	size_t size; /* the most to read; with 0, ptr may be NULL */
	off_t offset;
	ssize_t result;	 /* out: bytes read, or -errno */
	off_t file_size; /* out: the whole file's size, if it could be opened */
};

/*
 * Reads from many regular files, named relative to @dirfd as for openat(2). A bad name fails alone,
 * and gpuiofs_last_error() then describes one of the failures. Returns how many files were read. If
 * the call as a whole is wrong, returns -errno and stores that in each result. @flags may be
 * GPUIOFS_REQUIRE_DAEMON.
 */
ssize_t gpuiofs_read_files(int dirfd, struct gpuiofs_named *files, size_t count, unsigned flags);

/*
 * What a transfer did
 */

struct gpuiofs_report {
	uint64_t done;			      /* bytes moved, also if it then failed */
	uint64_t daemon_bytes;		      /* of those, by the daemon; the rest were local */
	uint64_t route_bytes[GPUIOFS_ROUTES]; /* indexed by enum gpuiofs_route */
	uint64_t reasons; /* why not the daemon or a better route: a bit for each gpuiofs_reason */
	uint64_t reserved[5];
};

/* Describes this thread's last synchronous transfer. */
int gpuiofs_last_report(struct gpuiofs_report *out);

/* Short fixed names such as "pagecache" and "not-cached", and a description. NULL if unknown. */
const char *gpuiofs_route_name(unsigned route);
const char *gpuiofs_reason_name(unsigned reason);
const char *gpuiofs_reason_text(unsigned reason);

/*
 * Queues
 */

enum gpuiofs_op {
	GPUIOFS_OP_READ,
	GPUIOFS_OP_WRITE,
};

struct gpuiofs_request {
	struct gpuiofs_file *file;
	void *ptr;
	size_t size;
	off_t offset;
	uint64_t cookie;
	uint32_t op;	/* enum gpuiofs_op */
	uint32_t flags; /* GPUIOFS_REQUIRE_* */
};

struct gpuiofs_completion {
	uint64_t cookie;
	ssize_t result; /* bytes moved, or -errno; -ECANCELED if it never started */
};

struct gpuiofs_queue;

/*
 * Destroying cancels what has not started and waits for the rest; no other call on the queue may
 * be running. A forked child cannot use its parent's queues.
 */
int gpuiofs_queue_create(unsigned flags, struct gpuiofs_queue **out);
int gpuiofs_queue_destroy(struct gpuiofs_queue *queue);

/* Takes all @count requests or none, and does not wait. They run in no particular order. */
int gpuiofs_queue_submit(struct gpuiofs_queue *queue, const struct gpuiofs_request *requests,
			 size_t count);

/*
 * Returns up to @max completions, waiting until there are @min, nothing is outstanding, or
 * @timeout_ns have passed; a negative timeout never passes. If any of them failed,
 * gpuiofs_last_error() describes the first.
 */
ssize_t gpuiofs_queue_reap(struct gpuiofs_queue *queue, struct gpuiofs_completion *out, size_t min,
			   size_t max, int64_t timeout_ns);

#define GPUIOFS_CANCEL_ALL 1u /* whatever the cookie */

/* Cancels the requests with @cookie that have not started, and returns how many. Reap them too. */
ssize_t gpuiofs_queue_cancel(struct gpuiofs_queue *queue, uint64_t cookie, unsigned flags);

/* A descriptor that polls readable while there is something to reap. Do not read or close it. */
int gpuiofs_queue_fd(struct gpuiofs_queue *queue);

/*
 * Streams
 */

/* The stream's runtime. Needed only for host memory in a process that uses both. */
#define GPUIOFS_STREAM_HIP  0x100u
#define GPUIOFS_STREAM_CUDA 0x200u

/*
 * Queue a transfer on a hipStream_t or CUstream and return. It runs after the stream's earlier
 * work and before its later work, and then stores the bytes moved, or -errno, in *@result, which is
 * host memory that must stay valid until then. Until then a read owns the whole range, also past
 * the end of the file. @flags are GPUIOFS_REQUIRE_* and GPUIOFS_STREAM_*.
 */
int gpuiofs_stream_read(struct gpuiofs_file *file, void *dst, size_t size, off_t offset,
			ssize_t *result, void *stream, unsigned flags);
int gpuiofs_stream_write(struct gpuiofs_file *file, const void *src, size_t size, off_t offset,
			 ssize_t *result, void *stream, unsigned flags);

/*
 * A hook runs in stream order, on a thread of the GPU runtime. So it must not call the runtime, nor
 * any function of this library but gpuiofs_last_error(), which explains a negative result.
 */
typedef void gpuiofs_stream_hook(struct gpuiofs_range *range, uint64_t cookie);

/*
 * The general form, for arguments that the stream's earlier work produces. @before, which may be
 * NULL, can change the range's offset and reduce its size. It can also move ptr within the buffer,
 * unless that is GPU memory which the daemon cannot share. Host memory has known bounds only if it
 * is registered or the library's. The range as submitted belongs to the transfer until @after
 * receives the result. Both run exactly once if this call returns 0, and otherwise not at all.
 */
int gpuiofs_stream_submit(const struct gpuiofs_request *request, void *stream,
			  gpuiofs_stream_hook *before, gpuiofs_stream_hook *after);

/*
 * Saves
 *
 * A save is a new file that is written in the background, and takes its name only once it is whole
 * and durable. On a mount the engine writes it, and elsewhere threads of this process. Its first
 * failure ends it, leaves the old file, and is the result of every later call but query and close.
 */

#define GPUIOFS_SAVE_DIRECT    1u /* keep all of the file out of the page cache */
#define GPUIOFS_SAVE_WILL_WAIT 2u /* the caller will wait, so buffer little */

struct gpuiofs_save;

/*
 * Begins a file of exactly @size bytes. @path is relative to @dirfd as for openat(2), and a
 * symbolic link at its end is replaced. The new file is as accessible as the old one. A forked
 * child cannot use its parent's saves.
 */
int gpuiofs_save_begin(int dirfd, const char *path, off_t size, unsigned flags,
		       struct gpuiofs_save **out);

/*
 * Appends all @count buffers or none, and does not wait. They may be in any memory, and must not
 * change until GPUIOFS_SAVE_COPIED. One call with many buffers is quicker than many calls.
 */
int gpuiofs_save_add(struct gpuiofs_save *save, const struct iovec *buffers, size_t count,
		     unsigned flags);

/*
 * The same, but the buffers are copied after the work that is now on @stream, a hipStream_t or
 * CUstream. Later work is not held up. The stream must belong to the GPU that has the first GPU
 * buffer. @flags are GPUIOFS_STREAM_*.
 */
int gpuiofs_save_stream_add(struct gpuiofs_save *save, const struct iovec *buffers, size_t count,
			    void *stream, unsigned flags);

/*
 * Call this and the next before the commit. @save takes its name only after @earlier, which must be
 * committed, and fails if @earlier fails. If the same engine, or this process, writes both saves,
 * the call waits until @earlier is copied. Otherwise it waits until @earlier is durable.
 */
int gpuiofs_save_after(struct gpuiofs_save *save, struct gpuiofs_save *earlier, unsigned flags);

/*
 * Orders @save after a save of another process or machine. @save takes its name only once its
 * directory has a file @name of @size bytes. When all its other work is done, it waits up to
 * @timeout_ns for that file, and then fails with -ETIMEDOUT. Choose a name that no older file has.
 */
int gpuiofs_save_after_file(struct gpuiofs_save *save, const char *name, off_t size,
			    int64_t timeout_ns, unsigned flags);

#define GPUIOFS_SAVE_NOWAIT 1u /* return at once; GPUIOFS_SAVE_COPIED then includes the commit */

/*
 * Call it once all bytes are added. Returns when they are copied and the save is committed: on a
 * mount, it then finishes whatever becomes of this process. Saves to the same name take that name
 * in the order of their commits. With the flag, wait for GPUIOFS_SAVE_COPIED before you exit, or
 * the save may be lost.
 */
int gpuiofs_save_commit(struct gpuiofs_save *save, unsigned flags);

enum gpuiofs_save_stage {
	GPUIOFS_SAVE_COPIED,  /* the buffers that were added may change */
	GPUIOFS_SAVE_DURABLE, /* the file is on storage, under its name */
};

/*
 * -EINPROGRESS if @timeout_ns pass first; a negative timeout never passes. After any other result
 * nothing reads the buffers any more, and gpuiofs_last_report() says whether the engine or this
 * process copied them.
 */
int gpuiofs_save_wait(struct gpuiofs_save *save, enum gpuiofs_save_stage stage, int64_t timeout_ns);

#define GPUIOFS_SAVE_LOCAL    1u /* this process writes it */
#define GPUIOFS_SAVE_IN_PLACE 2u /* it cannot be atomic, and overwrites the old file */

struct gpuiofs_save_info {
	uint64_t size, added, copied; /* bytes */
	uint32_t flags;		      /* GPUIOFS_SAVE_LOCAL, GPUIOFS_SAVE_IN_PLACE */
	uint32_t reserved[9];
};

int gpuiofs_save_query(struct gpuiofs_save *save, struct gpuiofs_save_info *out);

#define GPUIOFS_SAVE_EVEN_COMMITTED 1u /* also a committed save, until its rename */

/*
 * Ends the save with -ECANCELED, and returns once nothing reads the buffers and nothing is left of
 * it. Returns -EALREADY if it is too late, and the save then goes on. Without the flag, it is too
 * late once the save is committed.
 */
int gpuiofs_save_abandon(struct gpuiofs_save *save, unsigned flags);

/*
 * Frees the handle, on which no other call may be running. If gpuiofs_save_commit() was called,
 * this waits until the commit is made. Otherwise it abandons the save. exit() waits for local saves
 * that are committed.
 */
int gpuiofs_save_close(struct gpuiofs_save *save);

/*
 * Files kept in GPU memory
 */

/*
 * Has the caller's engine keep the whole file on each of @devices ("cuda:0", "hip:1", "auto"),
 * within the mount's resident_budget (-ENOSPC), until it is evicted, changes or has been unused for
 * resident_idle. The disk is read once. Reads into those GPUs then take GPUIOFS_ROUTE_RESIDENT
 * where that is quicker.
 *
 * With no device, or "host", this reads the file into the page cache. If there is a GPU, the engine
 * also keeps the file pinned in host memory, within pin_budget: as the page cache itself or as a
 * copy, as the mount option pin decides. If the file could not be pinned, the call still succeeds,
 * and gpuiofs_last_report() has the reason.
 *
 * The file must be on a mount (-EOPNOTSUPP), and not open for writing through the mount (-EBUSY).
 * To be kept on a GPU, it must not be open for writing anywhere else either.
 */
int gpuiofs_warm(struct gpuiofs_file *file, const char *const *devices, size_t count,
		 unsigned flags);

#define GPUIOFS_EVICT_PAGES 1u /* also drop the file's clean pages from the page cache */
#define GPUIOFS_EVICT_DISK  2u /* also remove its copy from the mount's disk cache */

/*
 * Drops the file from the memory of the caller's engine, or for root from that of every engine.
 * Views stay valid.
 */
int gpuiofs_evict(struct gpuiofs_file *file, unsigned flags);

#define GPUIOFS_VIEW_PRIVATE 1u /* a private copy, where the engine's cannot be shared */

struct gpuiofs_view {
	const void *ptr; /* in the GPU's memory */
	size_t size;	 /* the file's */
	uint32_t flags;	 /* GPUIOFS_VIEW_* */
	uint32_t reserved[7];
};

#define GPUIOFS_MAP_IF_WARM 1u /* fail with -ENODATA rather than warm the file first */

/*
 * mmap for the GPU: a read-only view of the one copy of the file that @device holds for this user.
 * It stays valid until it is unmapped, whatever becomes of the handle, the file or the daemon.
 * Its first byte, or in a safetensors file the first after the header, is aligned to 256 bytes.
 * Unmap it only when no queued GPU work reads it.
 */
int gpuiofs_map(struct gpuiofs_file *file, const char *device, unsigned flags,
		struct gpuiofs_view *out);
int gpuiofs_unmap(const void *ptr);

#ifdef __cplusplus
}
#endif

#endif
