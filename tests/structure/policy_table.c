/* The policy as a table: facts, and what follows from them. Prints each row that does not hold. */
#include <stdio.h>

#include "gpuio/route/policy.h"

/* A row names a usual case, and then what differs. */
#pragma GCC diagnostic ignored "-Woverride-init"

#define BLOCK ROUTE_BLOCK_SIZE
#define LONG  (128 * BLOCK)

/* One range of @n bytes, on a machine with 16 processors. */
#define RANGE(n) \
	.processors = 16, .bytes = (n), .ranges = 1, .range_size = (n), .size = MIN(n, BLOCK)
#define BATCH(count, n) RANGE(n), .ranges = (count), .bytes = (uint64_t)(count) * (n)
/* The engine reads a whole file. */
#define WHOLE(n) RANGE(n), .file_size = (n), .dense = true, .has_cache = true
/* For the first time, and the cache would take the block: as a copy, unless there is a pin_rate. */
#define MISS(n) \
	WHOLE(n), .hit = NO, .room = true, .block_size = MIN(n, BLOCK), .asked = MIN(n, BLOCK)
#define CACHED_MISS(n) MISS(n), .in_page_cache = YES
#define NO_DRIVER      .p2p = NO, .p2p_refusal = REASON(NO_P2P)

#define ASKS(what)	  .question = ASK_##what
#define TAKES(kind)	  .route = ROUTE_##kind
#define BOUNCES(n, chunk) TAKES(BOUNCE), .threads = (n), .chunk_size = (chunk)
#define COLD		  BOUNCES(12, 2 * MIB), .waits = true

static const struct row {
	const char *name;
	struct facts facts;
	struct decision wanted; /* as far as same() looks */
} rows[] = {
	{ "one small read stays on its thread",
	  { RANGE(4 * KIB) },
	  { BOUNCES(1, MIB), .reasons = REASON(SMALL) } },
	{ "a batch of them leaves a processor to the daemon",
	  { BATCH(1024, 4 * KIB) },
	  { BOUNCES(15, 512 * KIB), .reasons = REASON(SMALL) } },
	{ "batches at once divide the processors",
	  { BATCH(1024, 4 * KIB), .others[BOUND_PROCESSORS] = 2 },
	  { BOUNCES(5, 512 * KIB), .reasons = REASON(SMALL) } },
	{ "two processors get four threads",
	  { BATCH(1024, 4 * KIB), .processors = 2 },
	  { BOUNCES(4, 512 * KIB), .reasons = REASON(SMALL) } },
	{ "named files are opened by the threads that read them",
	  { BATCH(256, 56 * KIB), .named = true },
	  { TAKES(NAMED), .threads = 15, .chunk_size = 512 * KIB } },

	{ "on a server each open waits, so they get many more",
	  { BATCH(256, 56 * KIB), .named = true, .remote = true },
	  { TAKES(NAMED), .threads = 64, .chunk_size = 512 * KIB, .waits = true } },
	{ "even a short read from a server asks whether it will wait",
	  { RANGE(4 * MIB), .host = true, .remote = true },
	  { ASKS(SAMPLE) } },
	{ "and then fills the server's queue",
	  { RANGE(4 * MIB), .host = true, .remote = true, .in_page_cache = NO },
	  { BOUNCES(32, 2 * MIB), .waits = true,
	    .reasons = REASON(HOST_BUFFER) | REASON(NOT_CACHED) } },
	{ "unless that minds seeks",
	  { RANGE(LONG), .host = true, .remote = true, .sequential = true, .in_page_cache = NO },
	  { BOUNCES(1, 2 * MIB), .waits = true,
	    .reasons = REASON(HOST_BUFFER) | REASON(NOT_CACHED) } },

	{ "a long read looks in the cache first", { WHOLE(LONG) }, { ASKS(CACHE) } },
	{ "a hit needs no thread", { WHOLE(LONG), .hit = YES }, { TAKES(CACHED) } },
	{ "a direct read takes a hit too",
	  { WHOLE(LONG), .hit = YES, .direct = true },
	  { TAKES(CACHED) } },
	{ "a short piece never comes from the cache",
	  { WHOLE(LONG), .size = 64 * KIB, .in_page_cache = YES, NO_DRIVER },
	  { BOUNCES(14, 4 * MIB), .reasons = REASON(SMALL) } },
	{ "past the known end, a short read finds the real one",
	  { WHOLE(MIB), .past_end = true },
	  { BOUNCES(1, 512 * KIB) } },
	{ "a miss asks for the block's pages", { MISS(LONG) }, { ASKS(BLOCK_PAGES) } },

	{ "a first read does not wait for its copy",
	  { CACHED_MISS(LONG) },
	  { BOUNCES(14, 4 * MIB), .admission = ADMIT_LATER } },
	{ "a third read does",
	  { CACHED_MISS(LONG), .asked = 3 * BLOCK },
	  { TAKES(CACHED), .admission = ADMIT_NOW } },
	{ "a long first read gives idle workers a block",
	  { CACHED_MISS(LONG), .pin_rate = 28 },
	  { BOUNCES(14, 4 * MIB), .admission = ADMIT_LATER } },
	{ "and pins the next while they are busy",
	  { CACHED_MISS(LONG), .pin_rate = 28, .queued = 2 * BLOCK },
	  { TAKES(CACHED), .admission = ADMIT_NOW } },
	{ "or have had two",
	  { CACHED_MISS(LONG), .pin_rate = 28, .deferred = 2 * BLOCK },
	  { TAKES(CACHED), .admission = ADMIT_NOW } },
	{ "workers that can fill the link get every block",
	  { CACHED_MISS(LONG), .pin_rate = 28, .queued = 2 * BLOCK, .fill_rate = 3500 },
	  { BOUNCES(14, 4 * MIB), .admission = ADMIT_LATER } },
	{ "slower ones do not",
	  { CACHED_MISS(LONG), .pin_rate = 28, .queued = 2 * BLOCK, .fill_rate = 2000 },
	  { TAKES(CACHED), .admission = ADMIT_NOW } },
	{ "many processors beat pinning",
	  { CACHED_MISS(BLOCK), .pin_rate = 28 },
	  { BOUNCES(16, 2 * MIB), .admission = ADMIT_LATER } },
	{ "pinning beats a few",
	  { CACHED_MISS(BLOCK), .pin_rate = 28, .processors = 8 },
	  { TAKES(CACHED), .admission = ADMIT_NOW } },
	{ "unless it must unpin first",
	  { CACHED_MISS(BLOCK), .pin_rate = 28, .processors = 8, .room = false },
	  { BOUNCES(8, 2 * MIB), .admission = ADMIT_LATER } },
	{ "or would hold up another reader",
	  { CACHED_MISS(LONG), .pin_rate = 28, .processors = 8, .others[BOUND_LINK] = 1 },
	  { BOUNCES(8, 4 * MIB), .admission = ADMIT_LATER } },
	{ "a small file is not kept at first",
	  { CACHED_MISS(MIB), NO_DRIVER },
	  { BOUNCES(1, MIB), .reasons = REASON(SMALL) } },
	{ "but when it is read again",
	  { CACHED_MISS(MIB), .asked = 2 * MIB },
	  { BOUNCES(1, MIB), .admission = ADMIT_LATER } },
	{ "nor is a block of which little is wanted",
	  { CACHED_MISS(LONG), RANGE(MIB), .asked = MIB, NO_DRIVER },
	  { BOUNCES(1, MIB), .reasons = REASON(SMALL) } },
	{ "the cache's refusal is the reason given",
	  { CACHED_MISS(LONG), .not_admitted = REASON(PIN_BUDGET), NO_DRIVER },
	  { BOUNCES(14, 4 * MIB), .reasons = REASON(PIN_BUDGET) } },
	{ "a read of one block is a burst, for all threads",
	  { CACHED_MISS(BLOCK) },
	  { BOUNCES(16, 2 * MIB), .admission = ADMIT_LATER } },
	{ "one of two is paced like a long one",
	  { CACHED_MISS(2 * BLOCK) },
	  { BOUNCES(14, 4 * MIB), .admission = ADMIT_LATER } },
	{ "chunk files that are read side by side get few threads",
	  { CACHED_MISS(8 * MIB), .not_admitted = REASON(FILE_CHANGING), NO_DRIVER,
	    .others[BOUND_PROCESSORS] = 3 },
	  { BOUNCES(2, 512 * KIB), .reasons = REASON(FILE_CHANGING) } },

	{ "a cold read asks for P2P", { MISS(LONG), .in_page_cache = NO }, { ASKS(P2P) } },
	{ "and takes it",
	  { MISS(LONG), .in_page_cache = NO, .p2p = YES },
	  { TAKES(P2P), .threads = 4, .chunk_size = 8 * MIB, .waits = true,
	    .reasons = REASON(NOT_CACHED) } },
	{ "or else queues on the disk, however few the processors",
	  { MISS(LONG), .in_page_cache = NO, NO_DRIVER, .processors = 2 },
	  { COLD, .reasons = REASON(NOT_CACHED) | REASON(NO_P2P) } },
	{ "a direct one makes long requests",
	  { MISS(LONG), .in_page_cache = NO, NO_DRIVER, .direct = true },
	  { BOUNCES(16, 4 * MIB), .waits = true, .direct = true,
	    .reasons = REASON(NOT_CACHED) | REASON(NO_P2P) } },
	{ "a copy keeps what is still cold when it is read again",
	  { MISS(LONG), .in_page_cache = NO, NO_DRIVER, .asked = 2 * BLOCK },
	  { TAKES(CACHED), .admission = ADMIT_NOW } },
	{ "required P2P passes the cache by, and does not fall back",
	  { WHOLE(LONG), .hit = YES, .require_p2p = true, NO_DRIVER },
	  { TAKES(P2P), .threads = 4, .chunk_size = 8 * MIB, .waits = true } },
	{ "what P2P hands back is bounced",
	  { WHOLE(LONG), .leftover = true, .p2p = YES },
	  { COLD } },

	{ "a long read into host memory takes a sample",
	  { RANGE(LONG), .host = true },
	  { ASKS(SAMPLE) } },
	{ "and then all threads",
	  { RANGE(LONG), .host = true, .in_page_cache = YES },
	  { BOUNCES(16, 4 * MIB), .reasons = REASON(HOST_BUFFER) } },
	{ "a buffered write has one thread",
	  { RANGE(LONG), .write = true, NO_DRIVER },
	  { BOUNCES(1, 2 * MIB), .reasons = REASON(NO_P2P) } },
	{ "a direct one has many",
	  { RANGE(LONG), .write = true, .direct = true, NO_DRIVER },
	  { BOUNCES(16, 4 * MIB), .waits = true, .direct = true, .reasons = REASON(NO_P2P) } },
};

static bool same(const struct decision *a, const struct decision *b)
{
	return a->question == b->question && a->route == b->route && a->reasons == b->reasons &&
	       a->admission == b->admission && a->threads == b->threads &&
	       a->chunk_size == b->chunk_size && a->waits == b->waits && a->direct == b->direct;
}

static void show(const char *label, const struct decision *d)
{
	printf("  %s: question %d, route %d, reasons %#llx, admission %d, %u threads, chunks of %zu%s%s\n",
	       label, d->question, d->route, (unsigned long long)d->reasons, d->admission,
	       d->threads, d->chunk_size, d->waits ? ", waits" : "", d->direct ? ", direct" : "");
}

int main(void)
{
	int failures = 0;

	for (const struct row *row = rows; row < rows + ARRAY_SIZE(rows); row++) {
		struct decision got = policy_decide(&row->facts);

		if (same(&got, &row->wanted))
			continue;
		printf("%s\n", row->name);
		show("wanted", &row->wanted);
		show("got", &got);
		failures++;
	}
	return failures > 0;
}
