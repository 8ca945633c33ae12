#include "gpuio/client/intervals.h"

#include <search.h>

/* Ranges that overlap are equal. */
static int compare(const void *left, const void *right)
{
	const struct interval *a = left, *b = right;
	uintptr_t a_base = (uintptr_t)a->base, b_base = (uintptr_t)b->base;

	if (a_base < b_base)
		return b_base - a_base < a->size ? 0 : -1;
	return a_base - b_base < b->size ? 0 : 1;
}

struct interval *intervals_add(struct intervals *set, struct interval *interval)
{
	struct interval **node = tsearch(interval, &set->root, compare);

	return node ? *node : NULL;
}

void intervals_remove(struct intervals *set, const struct interval *interval)
{
	tdelete(interval, &set->root, compare);
}

struct interval *intervals_find(const struct intervals *set, const void *base, size_t size)
{
	struct interval **node = tfind(&(struct interval){ base, size }, &set->root, compare);

	return node ? *node : NULL;
}
