/*
 * The measuring half of the GPU benchmark. It reads one job from each line of its input, such as
 * "read method=loop file=big size=4096 threads=8", and answers with one line of JSON.
 * gpu.py decides what to run and how often, and replaces a worker that hangs or dies.
 */
#ifndef TESTS_BENCH_WORKER_H
#define TESTS_BENCH_WORKER_H

#include <stdbool.h>
#include <stdint.h>

#include "gpu.h"
#include "gpuio/util/base.h"
#include "gpuiofs.h"

#define MAX_THREADS 32
#define BLOCK	    (4 * KIB)

/* What gpu.py asked for. Numbers that it left out are 0, except that threads is 1. */
struct job {
	const char *method; /* "gpuiofs" or the name of a peer; "cufile" is hipFile on HIP */
	const char *file;   /* relative to the mount or the backing directory */
	const char *memory;
	uint64_t size, offset, count, batch, threads, chunk;
	uint64_t direct;     /* open with O_DIRECT */
	uint64_t registered; /* register the buffer with the method's library first */
	uint64_t daemon;     /* GPUIOFS_REQUIRE_DAEMON */
	uint64_t allocate;   /* fallocate before writing */
	uint64_t spin;	     /* wait for copies without sleeping */
	uint64_t piecewise;  /* a call for each piece of VMM memory, as a buffer of its own */
	uint64_t busy;	     /* run kernels meanwhile */
	uint64_t millis;     /* how long to go on */
	uint64_t unchecked;  /* a trial of settings, whose bytes need no verifying */
};

/* main.c: the protocol */

extern int backing_dir, mount_dir;

bool uses(const struct job *job, const char *method);
bool uses_cufile(const struct job *job);
/* The mount for gpuiofs and the drop-in, and the backing directory for their peers. */
int job_directory(const struct job *job);
int job_open(const struct job *job, const char *name, int flags);

void answer(const char *key, double value);
void answer_text(const char *key, const char *text);
/* Fails the job and goes on. Thread-safe; the first complaint is the one reported. */
void complain(const char *format, ...) __attribute__((format(printf, 1, 2)));
bool job_failed(void);
/* Fails the job and exits. */
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Exits too, but tells gpu.py that this machine cannot run the job, which is no failure. */
_Noreturn void skip(const char *format, ...) __attribute__((format(printf, 1, 2)));
void *must_calloc(size_t count, size_t size);

/* measure.c: what surrounds the timed part */

void measure_begin(const struct job *job);
/* Adds this thread's last gpuiofs transfer to the routes and reasons that the job reports. */
void measure_routes(void);
void measure_end(const struct job *job, uint64_t bytes, uint64_t operations);
void mount_stats(struct gpuiofs_ioc_stats *stats);

/* threads.c */

struct share {
	unsigned index, threads;
	uint64_t begin, end; /* this thread's part of the total */
	void *arg;
};

/* Divides @total into contiguous parts, in multiples of @unit, and runs @fn on each at once. */
void in_parallel(unsigned threads, uint64_t total, uint64_t unit, void (*fn)(const struct share *),
		 void *arg);
/* Waits, without sleeping, until all threads of in_parallel() have called it. */
void rendezvous(const struct share *share);
unsigned all_threads(void);

/* memory.c */

struct bench_buffer {
	const struct memory_kind *kind;
	char *ptr;
	size_t size;
	bool on_gpu; /* reached by copies, not by the CPU */
	bool in_gpuiofs, in_cufile;
	struct bench_buffer *next;
};

/* A zeroed buffer of the job's kind, registered or not as the job asks. Kept for later jobs. */
struct bench_buffer *buffer_for(const struct job *job, size_t size);
/* How much of [@at, @end) one fill or copy may cover: HIP will not cross a piece of VMM. */
size_t buffer_span(const struct bench_buffer *buffer, size_t at, size_t end);
void buffers_unregister(void);

#define VMM_PIECE    (20 * MIB) /* as PyTorch's expandable segments have */
#define STAGING_SIZE (8 * MIB)

/* Pinned double buffers and a stream, for one thread. */
struct staging {
	char *half[2];
	CUevent sent[2];
	CUstream stream;
	unsigned turn;
};

/* Made on first use, so call staging_prepare() before the clock starts. */
struct staging *staging_get(unsigned index);
void staging_prepare(unsigned count);
/* A half that no copy is reading. staging_send() copies it to the GPU and moves on to the other. */
char *staging_take(struct staging *staging, bool spin);
void staging_send(struct staging *staging, char *dst, size_t size);

/* pattern.c: every file holds one endless random sequence, so bytes are checked without I/O */

void pattern_fill(char *dst, uint64_t position, size_t size);
void pattern_store(const struct bench_buffer *buffer, size_t size);
void pattern_verify(const struct bench_buffer *buffer, size_t size, uint64_t position);
/* Block i of the buffer must be block blocks[i] of the sequence. */
void pattern_verify_blocks(const struct bench_buffer *buffer, const uint32_t *blocks, size_t count);
/* The file must be exactly @size bytes of the sequence, from @position on. */
void pattern_verify_file(int fd, size_t size, uint64_t position, unsigned threads);

/* busy.c */

void busy_start(void);
/* Stops, and returns how many kernels finished in each second between the two times. */
double busy_stop(uint64_t from_ns, uint64_t to_ns);

/* handle.c: one open file, read and written by the job's method */

struct handle {
	int fd;
	struct gpuiofs_file *gpuiofs;
	hipFileHandle_t cufile;
	const char *memory; /* the kind that the job moves */
};

bool handle_open(const struct job *job, const char *name, int flags, struct handle *handle);
void handle_close(const struct handle *handle);
/* These move exactly @size bytes at @at in the buffer at @base, or complain and return false. */
bool handle_read(const struct handle *handle, char *base, size_t at, size_t size, off_t offset);
bool handle_write(const struct handle *handle, char *base, size_t at, size_t size, off_t offset);

/* The jobs */

#define SAMPLE_NAME_MAX 32

void sample_name(char name[SAMPLE_NAME_MAX], uint64_t index);

void job_which_gpu(const struct job *job);
void job_which_cufile(const struct job *job);
void job_make(const struct job *job);
void job_make_samples(const struct job *job);
void job_cache(const struct job *job);
void job_cache_samples(const struct job *job);
void job_evict(const struct job *job);
void job_unpin(const struct job *job);
void job_warm(const struct job *job);
void job_link(const struct job *job);
void job_read(const struct job *job);
void job_write(const struct job *job);
void job_ranges(const struct job *job);
void job_latency(const struct job *job);
void job_samples(const struct job *job);
void job_chunks(const struct job *job);

#endif
