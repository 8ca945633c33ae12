#include "gpuio/cache/resident_table.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gpuio/util/error.h"
#include "gpuio/util/resident_table.h"

static int descriptor = -1;
static struct gpuiofs_resident_table *mapped;

static int map_table(int fd)
{
	void *table = mmap(NULL, sizeof(*mapped), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (table == MAP_FAILED)
		return fail_errno("the engine cannot map its resident table");
	mapped = table;
	descriptor = fd;
	return 0;
}

int resident_table_adopt(int fd)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	int err;

	pthread_mutex_lock(&lock);
	err = mapped ? 0 : map_table(fd);
	if (fd != descriptor)
		close(fd);
	pthread_mutex_unlock(&lock);
	return err;
}

int resident_table_add(struct resident *resident, ino_t ino)
{
	/* The table itself counts the ids that are taken, so the next engine reuses none. */
	uint64_t *taken = &mapped->reserved[0], span = resident->memory.size;
	uint64_t id = FIRST_COPY_ID + __atomic_fetch_add(taken, span, __ATOMIC_RELAXED);
	int err = lock_range_set(descriptor, F_RDLCK, id - KEPT_DISTANCE, span);

	if (err)
		return err;
	resident->copy_id = id;
	resident->slot = resident_slot(ino, resident->device->pci);
	__atomic_fetch_add(&mapped->counts[resident->slot], 1, __ATOMIC_RELAXED);
	return 0;
}

void resident_table_remove(const struct resident *resident)
{
	if (!resident->copy_id)
		return;
	__atomic_fetch_sub(&mapped->counts[resident->slot], 1, __ATOMIC_RELAXED);
	__atomic_fetch_add(&mapped->drops, 1, __ATOMIC_RELAXED);
	lock_range_set(descriptor, F_UNLCK, resident->copy_id - KEPT_DISTANCE,
		       resident->memory.size);
}

bool resident_table_has_view(const struct resident *resident)
{
	struct lock_range ids = { resident->copy_id, resident->copy_id + resident->memory.size };

	return lock_range_find(descriptor, &ids);
}
