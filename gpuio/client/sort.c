/* A radix sort. For a long list qsort() would take longer than all else that the library does. */
#include "gpuio/client/sort.h"

#include <stdlib.h>
#include <string.h>

#include "gpuio/util/base.h"
#include "gpuio/util/error.h"

#define MIN_DIGIT_BITS 4
#define MAX_DIGIT_BITS 10

static unsigned bit_width(uint64_t value)
{
	return 64 - __builtin_clzll(value);
}

static void sort_by_digit(struct sort_key *to, const struct sort_key *from, size_t count,
			  unsigned shift, unsigned bits)
{
	size_t starts[1 << MAX_DIGIT_BITS], digits = (size_t)1 << bits, start = 0;

	memset(starts, 0, digits * sizeof(*starts));
	for (size_t i = 0; i < count; i++)
		starts[from[i].address >> shift & (digits - 1)]++;
	for (size_t digit = 0; digit < digits; digit++) {
		start += starts[digit];
		starts[digit] = start - starts[digit];
	}
	for (size_t i = 0; i < count; i++)
		to[starts[from[i].address >> shift & (digits - 1)]++] = from[i];
}

static uintptr_t address_at(void *const *first, size_t stride, size_t index)
{
	return (uintptr_t) * (void *const *)((const char *)first + index * stride);
}

int sort_addresses(void *const *first, size_t stride, size_t count, struct sort_key **out)
{
	uintptr_t lowest = UINTPTR_MAX, last = 0, varying = 0;
	struct sort_key *keys, *spare;
	bool sorted = true;
	unsigned bits;

	for (size_t i = 0; i < count; i++) {
		uintptr_t address = address_at(first, stride, i);

		sorted &= address >= last;
		lowest = MIN(lowest, address);
		last = address;
	}
	if (sorted) {
		*out = NULL;
		return 0;
	}
	keys = reallocarray(NULL, count, sizeof(*keys));
	spare = reallocarray(NULL, count, sizeof(*keys));
	if (!keys || !spare) {
		free(keys);
		free(spare);
		return out_of_memory();
	}
	for (size_t i = 0; i < count; i++) {
		keys[i] = (struct sort_key){ address_at(first, stride, i) - lowest, i };
		varying |= keys[i].address;
	}
	/* Only the bits that differ count: for the rows of one buffer, two digits' worth. */
	bits = MIN(MAX(bit_width(count), MIN_DIGIT_BITS), MAX_DIGIT_BITS);
	for (unsigned shift = __builtin_ctzll(varying); shift < bit_width(varying); shift += bits) {
		struct sort_key *from = keys;

		sort_by_digit(spare, from, count, shift, bits);
		keys = spare;
		spare = from;
	}
	free(spare);
	*out = keys;
	return 0;
}
