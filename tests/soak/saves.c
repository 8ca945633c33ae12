/*
 * Each client saves one file on each mount again and again, and any client reads it. The file says
 * what it must hold: a header, and then a pattern that follows from the header, repeated to its
 * end.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "gpuiofs_ioctl.h"
#include "tests/soak/ranges.h"

/* The period is odd, so a block that lands in another's place differs from it. */
#define PERIOD (MIB + 1)
/* More than one block of a save. */
#define MAX_SIZE (40 * MIB)

struct header {
	uint64_t owner, version;
	uint64_t size; /* of what follows */
};

static void name_saved_file(char name[NAME_SIZE], unsigned owner)
{
	snprintf(name, NAME_SIZE, "saved/%u", owner);
}

/* Fills the image with one period of the file that @header describes. */
static void make_pattern(const struct header *header)
{
	seeded_fill(image, MIN(header->size, PERIOD), header->owner << 32 | header->version);
}

static struct header check_whole(int fd, unsigned owner)
{
	struct header header;

	compare_length(SYSTEM(pread(fd, &header, sizeof(header), 0)), sizeof(header),
		       "a saved file's header");
	compare_length(header.owner, owner, "a saved file's owner");
	make_pattern(&header);
	for (uint64_t at = 0; at <= header.size; at += PERIOD) {
		size_t size = MIN(header.size - at, PERIOD);

		compare_length(SYSTEM(pread(fd, actual, PERIOD, sizeof(header) + at)), size,
			       "a saved file's size");
		compare(actual, image, size, "a saved file");
	}
	return header;
}

/*
 * Requires that @owner's name holds one whole version, no older than @oldest. Version 0 is no
 * file, for which this returns -1 rather than a descriptor.
 */
static int open_checked(const struct site *site, int directory, unsigned owner, uint64_t oldest)
{
	char name[NAME_SIZE];
	uint64_t found = 0, newest;
	int fd;

	name_saved_file(name, owner);
	fd = openat(directory, name, O_RDONLY);
	if (fd >= 0 || errno != ENOENT)
		found = check_whole(SYSTEM(fd), owner).version;
	newest = client.board[owner].saves[site->index].begun;
	if (found < oldest || found > newest)
		die(EXIT_WRONG_BYTES,
		    "%s on mount %u has version %" PRIu64 ", not one of %" PRIu64 " to %" PRIu64,
		    name, site->index, found, oldest, newest);
	return fd;
}

static void check_backing(const struct site *site, uint64_t oldest)
{
	int fd = open_checked(site, site->backing, client.index, oldest);

	if (fd >= 0)
		SYSTEM(close(fd));
}

/* The engine may serve these reads from the blocks that the save has left it. */
static void read_back(const struct site *site, unsigned owner)
{
	uint64_t durable = client.board[owner].saves[site->index].durable;
	int fd = open_checked(site, site->mount, owner, durable);
	struct gpuiofs_file *file;

	if (fd < 0)
		return;
	LIBRARY(gpuiofs_file_register(fd, site->flags, &file));
	read_ranges(file, fd, random_below(2) ? 1 : random_range_count());
	LIBRARY(gpuiofs_file_unregister(file));
	SYSTEM(close(fd));
}

void read_saved(struct site *site)
{
	read_back(site, random_below(client.count));
}

/* As a restarted job does: it syncs, and then looks for its last checkpoint. */
void saves_recover(struct site *site)
{
	struct save_progress *progress = &client.score->saves[site->index];
	struct gpuiofs_ioc_save sync = { 0 };

	if (progress->begun == progress->durable)
		return;
	if (ioctl(site->mount, GPUIOFS_IOC_SAVE_SYNC, &sync) && !site->stormy)
		die(EXIT_FAILURE, "sync: %s: %s", strerror(errno), sync.status.message);
	if (!site->stormy && progress->committed > progress->durable) {
		progress->durable = progress->committed;
		client.score->orphan_saves++;
	}
	check_backing(site, progress->durable);
}

/* Each period is cut in two, and each part comes from the buffer or from ordinary memory. */
static int add_all(struct gpuiofs_save *save, struct header *header)
{
	struct iovec parts[1 + 2 * (MAX_SIZE / PERIOD + 1)] = { { header, sizeof(*header) } };
	size_t count = 1, first;

	for (uint64_t at = 0; at < header->size; at += PERIOD) {
		size_t size = MIN(header->size - at, PERIOD), cut = random_below(size);

		parts[count++] = (struct iovec){ random_below(4) ? client.buffer : image, cut };
		parts[count++] = (struct iovec){ client.buffer + cut, size - cut };
	}
	first = 1 + random_below(count);
	return gpuiofs_save_add(save, parts, first, 0)
		       ?: gpuiofs_save_add(save, parts + first, count - first, 0);
}

static int finish(struct gpuiofs_save *save, struct save_progress *progress)
{
	int err = gpuiofs_save_commit(save, 0);

	if (err)
		return err;
	progress->committed = progress->begun;
	if (client.score->kill_point == KILL_AFTER_COMMIT)
		raise(SIGKILL);
	/* The commit has returned, so this must not reach the file. */
	memset(image, 0, PERIOD);
	buffer_put(image, PERIOD);
	err = gpuiofs_save_wait(save, GPUIOFS_SAVE_DURABLE, -1);
	if (!err)
		progress->durable = progress->begun;
	return err;
}

static int try_save(struct site *site, struct header *header)
{
	unsigned flags = random_below(4) ? 0 : GPUIOFS_SAVE_DIRECT;
	struct save_progress *progress = &client.score->saves[site->index];
	bool abandon = !random_below(8);
	struct gpuiofs_save *save;
	char name[NAME_SIZE];
	int err;

	name_saved_file(name, client.index);
	err = gpuiofs_save_begin(site->mount, name, sizeof(*header) + header->size, flags, &save);
	if (err)
		return err;
	transfer_begin();
	err = add_all(save, header);
	if (!err && !abandon)
		err = finish(save, progress);
	LIBRARY(gpuiofs_save_close(save));
	if (abandon)
		progress->begun--; /* so that the checks refuse this version */
	return err;
}

void save_own(struct site *site)
{
	struct save_progress *progress = &client.score->saves[site->index];
	uint64_t most = random_below(64) ? 2 * MIB >> random_below(8) : MAX_SIZE;
	struct header header = { client.index, ++progress->begun, random_below(most) };
	int err;

	make_pattern(&header);
	buffer_put(image, PERIOD);
	err = try_save(site, &header);
	if (err != -EOWNERDEAD || !site->stormy)
		check_library(err, "a save");
	check_backing(site, progress->durable);
	read_back(site, client.index);
}
