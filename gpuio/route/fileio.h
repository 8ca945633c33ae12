/* Reads or writes a list of extents of host memory, with as many in flight as the disk can use. */
#ifndef GPUIO_ROUTE_FILEIO_H
#define GPUIO_ROUTE_FILEIO_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FILEIO_MAX_EXTENTS 256

struct extent {
	int fd;
	uint32_t block; /* the alignment if @fd has O_DIRECT, else 0 */
	/*
	 * Do it by a blocking call. A ring's direct I/O can outlive a killed process, so it must
	 * not aim at memory that another process goes on using.
	 */
	bool blocking;
	/* @fd has O_DIRECT, but this must go through the page cache. */
	bool needs_buffered_fd;
	char *buffer;
	uint64_t offset;
	size_t size;

	size_t done; /* out: short without an error only at end of file */
	int error;   /* out */
	bool finished;
};

/* Zero it. It is set up on first use, and serves one thread at a time. */
struct ring {
	struct io_uring *uring;
	bool unavailable;
};

/* Returns false if a ring would have helped and there is none. Records no sentence. */
bool fileio_run(struct ring *ring, bool write, struct extent *extents, size_t count);

/* Whether all @size bytes could be read, without waiting for a disk if the filesystem can tell. */
bool fileio_read_cached(int fd, char *buffer, size_t size, uint64_t offset);

/* One extent, by blocking calls. */
void fileio_finish(bool write, struct extent *extent);

#endif
