/* Random transfers, and their checks. Every comparison includes the bytes around the ranges. */
#ifndef TESTS_SOAK_RANGES_H
#define TESTS_SOAK_RANGES_H

#include "tests/soak/client.h"

#define MAX_RANGES 48

/* Ranges that overlap neither in the buffer nor, for a write, in the file. */
struct plan {
	size_t span; /* of the buffer, guard bytes included */
	size_t count;
	struct gpuiofs_range ranges[MAX_RANGES];
	ssize_t expected[MAX_RANGES];
};

/* What the client's buffer must hold, and room for what is found. */
extern char image[BUFFER_SIZE], actual[BUFFER_SIZE];

/* These end the process with EXIT_WRONG_BYTES if they find a difference. */
void compare(const char *found, const char *wanted, size_t size, const char *what);
void compare_length(ssize_t found, ssize_t wanted, const char *what);
void check_buffer(const struct plan *plan, const char *what);

off_t size_of(int fd);

/* A number of ranges, at least two. */
size_t random_range_count(void);

/* Every order of magnitude is as likely, and half of all ranges are aligned as direct I/O likes. */
void make_plan(struct plan *plan, size_t count, size_t most);

/* Makes a plan, and fills its part of the buffer and of the image with one byte. */
void begin_reading(struct plan *plan, size_t count);

char *in_image(const struct gpuiofs_range *range);

/* Chooses a place in the file, perhaps across or past its end, and notes what lies there. */
void choose_offset(struct plan *plan, size_t index, int truth);

void move(struct gpuiofs_file *file, struct plan *plan, bool write);

/* Reads @count random ranges of @file, and compares them with the descriptor @truth. */
void read_ranges(struct gpuiofs_file *file, int truth, size_t count);

#endif
