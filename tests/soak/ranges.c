#include "tests/soak/ranges.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define GUARD 256

char image[BUFFER_SIZE], actual[BUFFER_SIZE];

void compare(const char *found, const char *wanted, size_t size, const char *what)
{
	size_t first = 0, wrong = 0;

	if (!memcmp(found, wanted, size))
		return;
	for (size_t i = size; i--;) {
		if (found[i] != wanted[i]) {
			first = i;
			wrong++;
		}
	}
	die(EXIT_WRONG_BYTES, "%s: %zu wrong bytes of %zu, from %zu on", what, wrong, size, first);
}

void compare_length(ssize_t found, ssize_t wanted, const char *what)
{
	if (found != wanted)
		die(EXIT_WRONG_BYTES, "%s gave %zd, not %zd: %s", what, found, wanted,
		    found < 0 ? gpuiofs_last_error() : "a wrong length");
}

off_t size_of(int fd)
{
	struct stat status;

	SYSTEM(fstat(fd, &status));
	return status.st_size;
}

void make_plan(struct plan *plan, size_t count, size_t most)
{
	size_t share = (most - GUARD) / count >> random_below(8), slot = MAX(share, 4 * GUARD);

	plan->count = count;
	plan->span = count * slot + GUARD;
	for (size_t i = 0; i < count; i++) {
		size_t start = i * slot + GUARD + random_below(slot / 4), end = (i + 1) * slot;

		end -= random_below(slot / 4);
		if (slot >= 32 * KIB && random_below(2)) {
			start = align_up(start, 4 * KIB);
			end = align_down(end, 4 * KIB);
		}
		plan->ranges[i] =
			(struct gpuiofs_range){ client.buffer + start, .size = end - start };
	}
}

char *in_image(const struct gpuiofs_range *range)
{
	return image + ((char *)range->ptr - client.buffer);
}

void begin_reading(struct plan *plan, size_t count)
{
	make_plan(plan, count, BUFFER_SIZE);
	memset(image, (int)random_below(256), plan->span);
	buffer_put(image, plan->span);
}

void choose_offset(struct plan *plan, size_t index, int truth)
{
	struct gpuiofs_range *range = &plan->ranges[index];

	range->offset = random_below(size_of(truth) + 16);
	if (range->size % (4 * KIB) == 0)
		range->offset = align_down(range->offset, 4 * KIB);
	plan->expected[index] = SYSTEM(pread(truth, in_image(range), range->size, range->offset));
}

void check_buffer(const struct plan *plan, const char *what)
{
	for (size_t i = 0; i < plan->count; i++)
		compare_length(plan->ranges[i].result, plan->expected[i], what);
	buffer_get(actual, plan->span);
	compare(actual, image, plan->span, what);
}

size_t random_range_count(void)
{
	return 2 + random_below(MAX_RANGES - 1);
}

void move(struct gpuiofs_file *file, struct plan *plan, bool write)
{
	struct gpuiofs_range *one = plan->ranges;

	transfer_begin();
	if (plan->count > 1)
		LIBRARY((write ? gpuiofs_writev : gpuiofs_readv)(file, one, plan->count, 0));
	else if (write)
		one->result = LIBRARY(gpuiofs_write(file, one->ptr, one->size, one->offset));
	else
		one->result = LIBRARY(gpuiofs_read(file, one->ptr, one->size, one->offset));
	transfer_end();
}

void read_ranges(struct gpuiofs_file *file, int truth, size_t count)
{
	struct plan plan;

	begin_reading(&plan, count);
	for (size_t i = 0; i < count; i++)
		choose_offset(&plan, i, truth);
	move(file, &plan, false);
	check_buffer(&plan, count > 1 ? "readv" : "read");
}
