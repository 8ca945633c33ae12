/*
 * Reads many files by name. Small cached ones go to a GPU by the belt. For the rest, each thread of
 * a team opens a few and packs them into a slot of its own.
 */
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "gpuio/route/belt.h"
#include "gpuio/route/crew.h"
#include "gpuio/route/mover.h"
#include "gpuio/util/thread.h"

/* Files that a thread has open at once: the depth that it offers the disk. */
#define FILES_PER_FLUSH 32
/*
 * The part of the hard RLIMIT_NOFILE that one call keeps open. A daemon usually has the same limit,
 * of which a user's open files may take five parts, and a loader has several calls in flight.
 */
#define PARTS_OF_LIMIT 32
/* Each run ends in a copy, and the driver queues those one at a time. */
#define MIN_RUN 3
/* What opening and closing a file costs, in bytes. */
#define OPEN_COST (32 * KIB)
/* From this size a file gets a transfer, and a team, of its own. */
#define LARGE_FILE (8 * MIB)
/* A longer file is worth a copy of its own. */
#define MAX_ON_BELT (256 * KIB)
/* Shorter copies waste the link. Longer ones gain nothing, and delay the application's kernels. */
#define TRAY_SIZE (512 * KIB)
/* After this many files that were not cached, the rest are not tried. */
#define MAX_MISSES 16

struct reading {
	struct transfer *transfer;
	struct crew_task task;
	struct range **ranges; /* those that are left to the team */
	size_t count;
	atomic_size_t next;
	atomic_uint misses;
	unsigned team;
	unsigned depth; /* files that each of the team has open at once */
};

struct reader {
	struct reading *reading;
	struct mover *mover; /* NULL while it has no stage */
	int fds[FILES_PER_FLUSH];
	unsigned open;
};

static int open_in(const struct transfer *transfer, const char *name, int flags)
{
	struct open_how how = {
		.flags = flags | O_CLOEXEC,
		.resolve = RESOLVE_BENEATH | RESOLVE_NO_XDEV | RESOLVE_NO_MAGICLINKS,
	};

	if (transfer->flags & TRANSFER_CONFINED)
		return syscall(SYS_openat2, transfer->file.fd, name, &how, sizeof(how));
	return openat(transfer->file.fd, name, how.flags);
}

/* Looks first, because merely opening a FIFO or a device has effects. */
static int open_regular(const struct transfer *transfer, const char *name, struct stat *st)
{
	int fd;

	if (fstatat(transfer->file.fd, name, st, 0))
		return fail_errno("cannot open %s", name);
	if (S_ISREG(st->st_mode)) {
		fd = open_in(transfer, name, O_RDONLY | O_NOCTTY | O_NONBLOCK);
		if (fd < 0)
			return fail_errno("cannot open %s", name);
		if (!fstat(fd, st) && S_ISREG(st->st_mode))
			return fd;
		close(fd);
	}
	return fail(S_ISDIR(st->st_mode) ? -EISDIR : -EINVAL, "%s is not a regular file", name);
}

/*
 * Whether the caller would meet the same error, and it arose within the bounds. All others get one
 * answer, which so tells nothing of what lies outside.
 */
static bool is_final(const struct transfer *transfer, const char *name, int err)
{
	int fd = open_in(transfer, name, O_PATH);

	if (fd < 0)
		return -errno == err && (err == -ENOENT || err == -ENOTDIR);
	close(fd);
	return err == -EISDIR || err == -EINVAL;
}

static uint64_t size_within(const struct range *range, const struct stat *st)
{
	return MIN(range->size, st->st_size - MIN((uint64_t)st->st_size, range->offset));
}

static void end_with_file(struct transfer *transfer, struct span *span, const struct stat *st)
{
	span->range->file_size = st->st_size;
	span->size = size_within(span->range, st);
	if (span->size < span->range->size)
		transfer_cut(transfer, span->range, span->size, 0);
}

static void flush(struct reader *reader)
{
	if (reader->mover)
		mover_flush(reader->mover);
	while (reader->open)
		close(reader->fds[--reader->open]);
}

static void give_up_stage(struct reader *reader)
{
	flush(reader);
	if (reader->mover)
		mover_end(reader->mover);
	reader->mover = NULL;
}

static void read_large(struct reader *reader, const struct route_file *file, struct span span)
{
	struct transfer *outer = reader->reading->transfer;
	struct range range = { .ptr = span.range->ptr,
			       .offset = span.range->offset,
			       .size = span.size,
			       .name = span.range->name };
	struct transfer inner = { .file = *file,
				  .memory = outer->memory,
				  .ranges = &range,
				  .count = 1,
				  .control = outer->control };
	int err;

	give_up_stage(reader);
	err = route_transfer(&inner);
	transfer_cut(outer, span.range, range.done, err);
	transfer_count(outer, GPUIOFS_ROUTE_BOUNCE, range.done);
	close(file->fd);
}

static void read_small(struct reader *reader, const struct route_file *file, struct span span)
{
	struct transfer *transfer = reader->reading->transfer;
	int err = reader->mover ? 0 : mover_begin(transfer, true, &reader->mover);

	if (err) {
		transfer_cut(transfer, span.range, 0, err);
		close(file->fd);
		return;
	}
	while (span.size) {
		mover_next_slot(reader->mover);
		if (!mover_add(reader->mover, file, 0, &span, STAGE_SLOT_SIZE))
			flush(reader);
	}
	reader->fds[reader->open++] = file->fd;
}

static void read_file(struct reader *reader, struct range *range)
{
	struct transfer *transfer = reader->reading->transfer;
	struct span span = { range, 0, range->size };
	struct route_file file = { .direct_fd = -1 };
	struct stat st;

	if (span.size && !transfer_wants(transfer, &span))
		return;
	file.fd = open_regular(transfer, range->name, &st);
	if ((file.fd == -EMFILE || file.fd == -ENFILE) && reader->open) {
		flush(reader);
		file.fd = open_regular(transfer, range->name, &st);
	}
	if (file.fd < 0) {
		if (transfer->flags & TRANSFER_CONFINED &&
		    !is_final(transfer, range->name, file.fd))
			file.fd = fail(-EXDEV, "the daemon will not open %s", range->name);
		transfer_cut(transfer, range, 0, file.fd);
		return;
	}
	end_with_file(transfer, &span, &st);
	if (span.size >= LARGE_FILE)
		read_large(reader, &file, span);
	else
		read_small(reader, &file, span);
}

/*
 * A run of neighbours, whose copies can merge. Runs get shorter, so that the early ones are copied
 * while the late ones are read, and the team finishes together.
 */
static size_t claim_run(struct reading *reading, size_t *first)
{
	size_t count = reading->count, run;

	*first = reading->next;
	do
		run = MIN(MAX((count - *first) / (2 * reading->team), MIN(count - *first, MIN_RUN)),
			  reading->depth);
	while (!atomic_compare_exchange_weak(&reading->next, first, *first + run));
	return run;
}

static void work(struct crew_task *task)
{
	struct reader reader = { .reading = container_of(task, struct reading, task) };
	size_t first, run;

	while ((run = claim_run(reader.reading, &first))) {
		for (size_t i = first; i < first + run; i++)
			read_file(&reader, reader.reading->ranges[i]);
		flush(&reader);
		if (stage_wanted())
			give_up_stage(&reader);
	}
	give_up_stage(&reader);
}

static void leave_to_team(void *arg, struct span span)
{
	struct reading *reading = arg;

	reading->ranges[reading->count++] = span.range;
}

/* A file that fails here, or has to wait for the disk, is opened again by the team. */
static bool read_if_cached(void *arg, struct piece *piece)
{
	struct reading *reading = arg;
	const struct range *range = piece->span.range;
	struct stat st;
	bool read;
	int fd;

	if (reading->misses >= MAX_MISSES ||
	    (fd = open_regular(reading->transfer, range->name, &st)) < 0)
		return false;
	read = fileio_read_cached(fd, piece->staged, size_within(range, &st), range->offset);
	close(fd);
	if (read)
		end_with_file(reading->transfer, &piece->span, &st);
	else
		reading->misses++;
	return read;
}

/* Puts on a belt what suits one, and leaves the rest to the team. */
static void read_by_belt(struct reading *reading)
{
	struct transfer *transfer = reading->transfer;
	struct belt_job job = {
		.transfer = transfer,
		.tray_size = TRAY_SIZE,
		/* Of many processors, one is left to the daemon, which polls for the answer. */
		.helpers = MIN(reading->team, MAX(processor_count(), 8) - 1) - 1,
		.brief = true,
		.fill = read_if_cached,
		.leave = leave_to_team,
		.arg = reading,
	};
	struct belt *belt = NULL;

	if (job.helpers && !transfer_on_host(transfer) && !flights_create(transfer, &job.flights))
		belt_create(&job, &belt);
	for (size_t i = 0; i < transfer->count; i++) {
		struct span span = { &transfer->ranges[i], 0, transfer->ranges[i].size };

		if (!belt || span.size > MAX_ON_BELT || !belt_add(belt, span))
			leave_to_team(reading, span);
	}
	if (belt)
		belt_finish(belt);
	if (job.flights)
		flights_finish(job.flights);
}

static unsigned depth_for(unsigned team)
{
	struct rlimit limit = { .rlim_max = RLIM_INFINITY };

	getrlimit(RLIMIT_NOFILE, &limit);
	return MIN(MAX(limit.rlim_max / PARTS_OF_LIMIT / team, 1), FILES_PER_FLUSH);
}

static void read_all(struct reading *reading)
{
	struct transfer *transfer = reading->transfer;
	uint64_t cost = 0;

	for (size_t i = 0; i < transfer->count; i++)
		cost += MIN(transfer->ranges[i].size, STAGE_SLOT_SIZE) + OPEN_COST;
	reading->team = MIN(mover_team_size(cost), transfer->count / MIN_RUN + 1);
	read_by_belt(reading);

	reading->team = MIN(reading->team, reading->count / MIN_RUN + 1);
	reading->depth = depth_for(reading->team);
	crew_recruit(&reading->task, reading->team - 1);
	work(&reading->task);
	crew_dismiss(&reading->task);
}

int route_read_named(struct transfer *transfer)
{
	struct reading reading = {
		.transfer = transfer,
		.task = { .help = work, .brief = true },
		.ranges = calloc(transfer->count + 1, sizeof(struct range *)),
	};

	transfer_begin(transfer);
	transfer_explain(transfer,
			 transfer_on_host(transfer) ? REASON(HOST_BUFFER) : REASON(SMALL));
	if (reading.ranges)
		read_all(&reading);
	else
		for (size_t i = 0; i < transfer->count; i++)
			transfer_cut(transfer, &transfer->ranges[i], 0, out_of_memory());
	free(reading.ranges);
	return transfer_end(transfer);
}
