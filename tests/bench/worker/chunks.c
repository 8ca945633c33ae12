/*
 * A KV cache's traffic. Each thread writes a chunk of the buffer to a new file, closes it, and at
 * once opens it and reads it back into the buffer's other half. Opens and closes are counted.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "worker.h"

struct chunks {
	const struct job *job;
	char *base;
	_Atomic uint64_t next, write_ns, read_ns;
};

struct name {
	char text[32];
};

static struct name chunk_name(uint64_t index)
{
	struct name name;

	snprintf(name.text, sizeof(name.text), "chunks/%" PRIu64, index);
	return name;
}

/* Returns the time that it took. */
static uint64_t move_chunk(const struct chunks *chunks, uint64_t index, bool write)
{
	const struct job *job = chunks->job;
	int flags = write ? O_RDWR | O_CREAT | O_EXCL : O_RDONLY;
	uint64_t began = now_ns();
	struct handle handle;

	if (!handle_open(job, chunk_name(index).text, flags, &handle))
		return 0;
	if (write)
		handle_write(&handle, chunks->base, index * job->size, job->size, 0);
	else
		handle_read(&handle, chunks->base, (job->count + index) * job->size, job->size, 0);
	handle_close(&handle);
	return now_ns() - began;
}

static void move_share(const struct share *share)
{
	struct chunks *chunks = share->arg;
	uint64_t index;

	while (!job_failed() && (index = chunks->next++) < chunks->job->count) {
		chunks->write_ns += move_chunk(chunks, index, true);
		chunks->read_ns += move_chunk(chunks, index, false);
	}
}

/* A cache could give the right bytes back although the backing file lacks them. */
static void verify_share(const struct share *share)
{
	const struct job *job = ((struct chunks *)share->arg)->job;

	for (uint64_t i = share->begin; i < share->end && !job_failed(); i++) {
		int fd = job_open(&(struct job){ .method = "posix" }, chunk_name(i).text, O_RDONLY);

		pattern_verify_file(fd, job->size, i * job->size, 1);
		close(fd);
	}
}

static void remove_share(const struct share *share)
{
	const struct job *job = ((struct chunks *)share->arg)->job;

	for (uint64_t i = share->begin; i < share->end; i++)
		unlinkat(job_directory(job), chunk_name(i).text, 0);
}

/* Bytes count once for the write and once for the read. No method flushes them. */
void job_chunks(const struct job *job)
{
	size_t total = job->count * job->size;
	struct bench_buffer *buffer = buffer_for(job, 2 * total), read_back = *buffer;
	struct chunks chunks = { .job = job, .base = buffer->ptr };

	pattern_store(buffer, total);
	/* A run that was given up leaves its files. */
	in_parallel(all_threads(), job->count, 1, remove_share, &chunks);
	measure_begin(job);
	in_parallel(job->threads, 0, 1, move_share, &chunks);
	measure_end(job, 2 * total, job->count);
	answer("write_us", chunks.write_ns / 1e3 / job->count);
	answer("read_us", chunks.read_ns / 1e3 / job->count);
	if (!job->unchecked) {
		read_back.ptr += total;
		pattern_verify(&read_back, total, 0);
		in_parallel(all_threads(), job->count, 1, verify_share, &chunks);
	}
	in_parallel(all_threads(), job->count, 1, remove_share, &chunks);
}
