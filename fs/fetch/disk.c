#include "fs/fetch/disk.h"

#include <fcntl.h>
#include <fuse_log.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "fs/fetch/disk_table.h"
#include "gpuio/util/base.h"
#include "gpuio/util/error.h"
#include "gpuio/util/stamp.h"

#define ATTACH_RETRY_NS	    NS_PER_S
#define WARNING_INTERVAL_NS (600 * NS_PER_S)
/* The cache leaves 1/RESERVE_PARTS of its filesystem free, but at most MAX_RESERVE. */
#define RESERVE_PARTS 50
#define MAX_RESERVE   (4 * GIB)
/* A copy is large if it takes at least 1/LARGE_PARTS of the cache. */
#define LARGE_PARTS 64

static struct {
	const char *directory;
	uint64_t size_option;
	_Atomic uint64_t hits, misses, errors, next_warning_ns;

	pthread_mutex_t attach_lock; /* taken before lock; guards the next two */
	uint64_t next_attach_ns;
	char attach_error[ERROR_TEXT_MAX];

	/* Guards the table and what follows. No I/O is done under it. */
	pthread_mutex_t lock;
	bool attached;	     /* until then the table is the attaching thread's */
	unsigned generation; /* of the directory; slots of an earlier one mean nothing */
	uint64_t size, used; /* used includes drafts, and copies being deleted */
} disk = { .attach_lock = PTHREAD_MUTEX_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER };

static void lock(void)
{
	pthread_mutex_lock(&disk.lock);
}

static void unlock(void)
{
	pthread_mutex_unlock(&disk.lock);
}

/* Logs this thread's error message. One fault, such as a dead disk, shows in many ways. */
static int warn(int err)
{
	uint64_t now = now_ns(), due = disk.next_warning_ns;

	disk.errors++;
	if (now >= due &&
	    atomic_compare_exchange_strong(&disk.next_warning_ns, &due, now + WARNING_INTERVAL_NS))
		fuse_log(FUSE_LOG_WARNING, "disk cache: %s; the store serves instead\n",
			 error_text());
	return err;
}

/* A crash can leave two copies of one name. Either will do, since each open checks its version. */
static int load_entry(uint32_t slot, const struct disk_record *record)
{
	if (disk_table_find(record->origin.name)) {
		disk_format_erase(slot);
		return 0;
	}
	if (disk_table_add(&(struct disk_entry){ *record, slot }))
		return out_of_memory();
	lock();
	disk.used += disk_table_charge(record->origin.size);
	unlock();
	return 0;
}

static int load(void)
{
	uint64_t total = 0, available;
	int ret = disk_format_attach(disk.directory);
	bool damaged = ret > 0;

	lock();
	disk.used = 0;
	unlock();
	disk_table_clear();
	if (ret < 0 || (ret = disk_format_load(load_entry, &damaged)))
		return ret;
	if (damaged)
		warn(fail(0, "damaged or half-written copies in %s were deleted", disk.directory));
	disk_table_sort();
	disk_format_measure(&total, &available);
	lock();
	disk.size = disk.size_option ?: total / 2;
	disk.attached = true;
	unlock();
	return 0;
}

/* Returns whether the cache is attached, having noticed if it was deleted. */
static bool check_attached(void)
{
	unsigned generation;
	bool attached, lost;

	lock();
	attached = disk.attached;
	generation = disk.generation;
	unlock();
	if (!attached || disk_format_exists())
		return attached;
	lock();
	lost = disk.attached && generation == disk.generation;
	disk.attached &= !lost;
	disk.generation += lost;
	attached = disk.attached;
	unlock();
	if (lost)
		warn(fail(0, "%s was deleted, and is begun again", disk.directory));
	return attached;
}

/* A failure is retried later, since its cause may go: another mount ends, or a disk is repaired. */
static int attach(void)
{
	int err = 0;

	if (check_attached())
		return 0;
	pthread_mutex_lock(&disk.attach_lock);
	if (now_ns() < disk.next_attach_ns) {
		err = fail(-EIO, "%s", disk.attach_error);
	} else if (!check_attached() && (err = load())) {
		if (strcmp(disk.attach_error, error_text()) != 0)
			warn(err);
		error_copy(disk.attach_error, sizeof(disk.attach_error));
		disk.next_attach_ns = now_ns() + ATTACH_RETRY_NS;
	}
	pthread_mutex_unlock(&disk.attach_lock);
	return err;
}

static bool is_current(unsigned generation)
{
	bool current;

	lock();
	current = generation == disk.generation;
	unlock();
	return current;
}

/* Deletes a copy that is not in the table, and then gives its slot and its room back. */
static void erase(uint32_t slot, uint64_t size, unsigned generation)
{
	int err = is_current(generation) ? disk_format_erase(slot) : 0;

	if (err)
		warn(fail_because(err, "cannot delete a copy in %s", disk.directory));
	lock();
	if (generation == disk.generation) {
		disk.used -= disk_table_charge(size);
		disk_table_free_slot(slot);
	}
	unlock();
}

/* Needs the lock, and drops it meanwhile. */
static void remove_entry(struct disk_entry *entry)
{
	struct disk_entry removed = *entry;
	unsigned generation = disk.generation;

	disk_table_remove(entry);
	unlock();
	erase(removed.slot, removed.record.origin.size, generation);
	lock();
}

/* These two need the lock. */
static struct disk_entry *find(uint64_t name)
{
	return disk.attached ? disk_table_find(name) : NULL;
}

static struct disk_entry *find_sealed(uint64_t name, uint64_t seal)
{
	struct disk_entry *entry = find(name);

	return entry && entry->record.seal == seal ? entry : NULL;
}

/* Asks the kernel, because the daemon has no record of mappings or of the engines' descriptors. */
static bool is_in_use(const struct disk_entry *entry)
{
	int fd = disk_format_open(entry->slot, entry->record.seal);
	bool used;

	if (fd < 0)
		return false;
	used = stamp_check_no_opener(fd) == -EBUSY;
	close(fd);
	return used;
}

/* Needs the lock, and drops it meanwhile. Returns the room that it has freed. */
static uint64_t evict_oldest(void)
{
	struct disk_entry oldest = *disk_table_oldest(), *entry;
	bool used;

	/* Move it to the back now, so that another thread evicts the next one. */
	disk_table_touch(disk_table_oldest());
	unlock();
	used = is_in_use(&oldest);
	lock();
	entry = used ? NULL : find_sealed(oldest.record.origin.name, oldest.record.seal);
	if (!entry)
		return 0;
	remove_entry(entry);
	return disk_table_charge(oldest.record.origin.size);
}

/*
 * Needs the lock, and drops it meanwhile. Whether drafts and large files in use leave room for
 * @charge, so that a large file does not empty the cache in vain.
 */
static bool could_fit(uint64_t charge)
{
	struct disk_entry large[LARGE_PARTS], *entry;
	uint64_t staying = disk.used;
	size_t count = 0;

	if (!disk.attached || disk.used + charge <= disk.size || charge < disk.size / LARGE_PARTS)
		return true;
	for (entry = disk_table_oldest(); entry; entry = disk_table_next(entry)) {
		staying -= disk_table_charge(entry->record.origin.size);
		if (entry->record.origin.size >= disk.size / LARGE_PARTS && count < LARGE_PARTS)
			large[count++] = *entry;
	}
	unlock();
	while (count--)
		if (is_in_use(&large[count]))
			staying += disk_table_charge(large[count].record.origin.size);
	lock();
	return staying + charge <= disk.size;
}

/* Needs the lock. Evicts until @charge more fits, and at least @freed bytes have gone. */
static bool make_room(uint64_t charge, uint64_t freed)
{
	size_t tries = disk.attached ? disk_table_count() : 0;

	while (freed || disk.used + charge > disk.size) {
		uint64_t room;

		if (!tries-- || !disk.attached || !disk_table_oldest())
			return false;
		room = evict_oldest();
		freed -= MIN(freed, room);
	}
	return disk.attached;
}

void disk_start(const char *directory, uint64_t size)
{
	disk.directory = directory;
	disk.size_option = size;
	if (attach())
		return;
	lock();
	make_room(0, 0);
	unlock();
}

void disk_stop(void)
{
	lock();
	disk.attached = false;
	unlock();
	disk_format_detach();
}

bool disk_is_configured(void)
{
	return disk.directory;
}

/* With passthrough a disk error would reach the reader, so read the first and last bytes now. */
static int check_readable(int fd, uint64_t size)
{
	char byte;

	if (pread(fd, &byte, 1, 0) < 0 || pread(fd, &byte, 1, size - 1) < 0)
		return negative_errno();
	return 0;
}

static int open_entry(const struct disk_entry *entry)
{
	int fd = disk_format_open(entry->slot, entry->record.seal);
	int err = fd < 0 ? fd : check_readable(fd, entry->record.origin.size);

	if (err && fd >= 0)
		close(fd);
	return err ?: fd;
}

void disk_drop_unusable(uint64_t name, uint64_t seal, int err)
{
	struct disk_entry *entry;
	bool found;

	/*
	 * EAGAIN comes from the lease with which another thread tests whether the copy is in use.
	 */
	if (err == -EMFILE || err == -ENFILE || err == -ENOMEM || err == -EAGAIN ||
	    !check_attached())
		return;
	lock();
	entry = find_sealed(name, seal);
	found = entry;
	if (found)
		remove_entry(entry);
	unlock();
	if (!found)
		return;
	if (err == -EBADMSG)
		warn(fail(err, "a copy in %s was changed", disk.directory));
	else
		warn(fail_because(err, "cannot read a copy in %s", disk.directory));
}

int disk_open(const struct origin *origin, uint64_t *seal)
{
	struct disk_entry snapshot, *entry;
	int fd;

	lock();
	entry = find(origin->name);
	if (!entry || !origin_equal(&entry->record.origin, origin)) {
		if (entry)
			remove_entry(entry);
		unlock();
		return entry ? -ESTALE : -ENOENT;
	}
	disk_table_touch(entry);
	snapshot = *entry;
	unlock();

	fd = open_entry(&snapshot);
	if (fd < 0) {
		disk_drop_unusable(origin->name, snapshot.record.seal, fd);
		return -ENOENT;
	}
	/*
	 * Record the use, for the order of eviction. An open copy keeps its slot unless discarded.
	 */
	disk_format_write(snapshot.slot, &snapshot.record);
	*seal = snapshot.record.seal;
	return fd;
}

bool disk_has(const struct origin *origin)
{
	const struct disk_entry *entry;
	bool has;

	lock();
	entry = find(origin->name);
	has = entry && origin_equal(&entry->record.origin, origin);
	unlock();
	return has;
}

/* How many bytes must be freed before the filesystem has room for @charge more. */
static uint64_t shortfall(uint64_t charge)
{
	uint64_t total, available, needed;

	if (disk_format_measure(&total, &available))
		return 0;
	needed = charge + MIN(total / RESERVE_PARTS, MAX_RESERVE);
	return needed - MIN(needed, available);
}

static int reserve(struct disk_draft *draft)
{
	uint64_t charge = disk_table_charge(draft->origin.size), lacking = shortfall(charge);
	int err = 0;

	if (lacking)
		warn(fail(-ENOSPC, "the filesystem of %s is full", disk.directory));
	lock();
	if (charge > disk.size) {
		err = fail(-EFBIG, "it is larger than cache_size, which is %" PRIu64 " bytes",
			   disk.size);
	} else if (lacking > disk.used || !could_fit(charge) || !make_room(charge, lacking)) {
		err = lacking ? -ENOSPC : fail(-ENOSPC, "files that are in use fill cache_size");
	} else {
		disk.used += charge;
		draft->slot = disk_table_take_slot();
		draft->generation = disk.generation;
	}
	unlock();
	return err;
}

int disk_begin(const struct origin *origin, struct disk_draft *out)
{
	struct disk_draft draft = { *origin, .fd = -1 };
	int err = attach() ?: reserve(&draft);

	if (err)
		return err;
	draft.fd = disk_format_create(draft.slot);
	if (draft.fd < 0)
		return disk_abandon(&draft, draft.fd);
	/* Streams write in parallel, so allocate first to keep the copy contiguous. */
	if (origin->size > MIB && fallocate(draft.fd, 0, 0, origin->size) && errno != EOPNOTSUPP)
		return disk_abandon(&draft, negative_errno());
	*out = draft;
	return 0;
}

int disk_abandon(struct disk_draft *draft, int err)
{
	if (draft->fd >= 0)
		close(draft->fd);
	erase(draft->slot, draft->origin.size, draft->generation);
	if (!err)
		return 0;
	error_record_cause(err, "cannot write a copy in %s", disk.directory);
	return check_attached() ? warn(err) : err;
}

int disk_commit(struct disk_draft *draft)
{
	struct disk_entry entry = { { draft->origin, .used_ns = clock_ns(CLOCK_REALTIME) },
				    draft->slot };
	struct disk_entry *other;
	int err = disk_format_seal(draft->fd, &entry.record.seal);

	if (!err && is_current(draft->generation))
		err = disk_format_write(entry.slot, &entry.record);
	if (err)
		return disk_abandon(draft, err);
	/* If the copy is a program, it cannot be run while it is open for writing. */
	close(draft->fd);
	draft->fd = -1;
	lock();
	while ((other = find(draft->origin.name)))
		remove_entry(other);
	err = disk.attached && draft->generation == disk.generation ? disk_table_add(&entry)
								    : -ENOENT;
	unlock();
	return err ? disk_abandon(draft, err) : 0;
}

void disk_discard(uint64_t name)
{
	struct disk_entry *entry;

	lock();
	entry = find(name);
	if (entry)
		remove_entry(entry);
	unlock();
}

void disk_discard_all(void)
{
	lock();
	for (size_t left = disk.attached ? disk_table_count() : 0;
	     left && disk.attached && disk_table_oldest(); left--)
		remove_entry(disk_table_oldest());
	unlock();
}

void disk_count_open(bool hit)
{
	++*(hit ? &disk.hits : &disk.misses);
}

void disk_describe(struct gpuiofs_ioc_stats *stats)
{
	lock();
	if (disk.attached) {
		stats->cache_size = disk.size;
		stats->cache_bytes = disk.used;
		stats->cache_files = disk_table_count();
	}
	unlock();
	stats->cache_hits = disk.hits;
	stats->cache_misses = disk.misses;
	stats->cache_errors = disk.errors;
}
