#include "fs/fetch/store.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "fs/backing.h"
#include "gpuio/util/base.h"
#include "gpuio/util/cached.h"
#include "gpuio/util/thread.h"

#define PROBE_TIMEOUT_NS (200 * NS_PER_MS)
#define UNKNOWN		 (-1)

/* Caches, indexed by device: the device's number, and an answer plus 1 in the low byte. */
#define CACHE_SLOTS 64
static _Atomic uint64_t page_behaviour[CACHE_SLOTS], is_fuse[CACHE_SLOTS];
static _Atomic uint64_t is_rclone[CACHE_SLOTS], is_gluster[CACHE_SLOTS];

static int recall(const _Atomic uint64_t *cache, uint64_t device)
{
	uint64_t known = cache[device % CACHE_SLOTS];

	return known && known >> 8 == device ? (uint8_t)known - 1 : UNKNOWN;
}

static void remember(_Atomic uint64_t *cache, uint64_t device, int answer)
{
	cache[device % CACHE_SLOTS] = device << 8 | (answer + 1);
}

/* Reads the first page, and tests whether it stays cached across another open. */
static int try_open(int fd)
{
	uint64_t deadline = now_ns() + PROBE_TIMEOUT_NS;
	int cached, second;

	for (;;) {
		cached_request(fd, 0, 1);
		cached = cached_query(fd, 0, 1);
		if (cached || now_ns() > deadline)
			break;
		sleep_ns(NS_PER_MS);
	}
	if (cached < 0)
		return STORE_KEEPS_PAGES;
	second = cached ? backing_reopen(fd, O_RDONLY) : -1;
	if (second < 0)
		return UNKNOWN;
	cached = cached_query(fd, 0, 1);
	close(second);
	return cached ? STORE_KEEPS_PAGES : STORE_DROPS_PAGES;
}

static int examine(int fd)
{
	struct stat st;

	if (fstat(fd, &st) || !st.st_size)
		return UNKNOWN;
	if (backing_type(fd) != FUSE_SUPER_MAGIC)
		return STORE_KEEPS_PAGES;
	return cached_can_map(fd) ? try_open(fd) : STORE_HAS_NO_PAGES;
}

enum store_pages store_recall(uint64_t device)
{
	int pages = recall(page_behaviour, device);

	return pages == UNKNOWN ? STORE_KEEPS_PAGES : pages;
}

enum store_pages store_probe(uint64_t device, int fd)
{
	int pages;

	if (recall(page_behaviour, device) == UNKNOWN && (pages = examine(fd)) != UNKNOWN)
		remember(page_behaviour, device, pages);
	return store_recall(device);
}

bool store_wants_order(uint64_t device, int fd)
{
	if (recall(is_fuse, device) == UNKNOWN)
		remember(is_fuse, device, backing_type(fd) == FUSE_SUPER_MAGIC);
	return recall(is_fuse, device) > 0;
}

static int find_mount(uint64_t device, const char *type)
{
	FILE *mounts = fopen("/proc/self/mountinfo", "re");
	char number[32], field[32], *line = NULL;
	bool found = false;
	size_t room;

	if (!mounts)
		return UNKNOWN;
	snprintf(number, sizeof(number), " %u:%u /", major(device), minor(device));
	snprintf(field, sizeof(field), " - %s ", type);
	while (!found && getline(&line, &room, mounts) > 0)
		found = strstr(line, number) && strstr(line, field);
	free(line);
	fclose(mounts);
	return found;
}

static bool has_type(_Atomic uint64_t *cache, uint64_t device, const char *type)
{
	if (recall(cache, device) == UNKNOWN)
		remember(cache, device, find_mount(device, type));
	return recall(cache, device) > 0;
}

/* Only the mount's type shows this, since a probe could lose a file. */
bool store_uploads_each_open(uint64_t device)
{
	return has_type(is_rclone, device, "fuse.rclone");
}

/* A GlusterFS client treats its cached attributes alike before and after an open for reading. */
bool store_allows_early_check(uint64_t device)
{
	return has_type(is_gluster, device, "fuse.glusterfs");
}
