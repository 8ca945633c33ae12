/* The byte ranges that one owner has locked in one file. */
#ifndef FS_POSIX_RANGE_H
#define FS_POSIX_RANGE_H

#include <fcntl.h>
#include <stdint.h>

struct lock_range {
	struct lock_range *next;
	off_t first, last;
	short type; /* F_RDLCK or F_WRLCK; in a request also F_UNLCK */
};

struct lock_range range_from_flock(const struct flock *lock);
struct flock range_to_flock(const struct lock_range *range);

/* The first range of another owner's @list that stands in the way of @wanted, or NULL. */
const struct lock_range *range_conflict(const struct lock_range *list,
					const struct lock_range *wanted);

/*
 * Locks or unlocks @change in the open file description @fd, without waiting, and in @list to
 * match. Returns 0, or -errno with both unchanged.
 */
int range_apply(struct lock_range **list, int fd, const struct lock_range *change);

/* Unlocks everything in @fd and empties @list. */
void range_clear(struct lock_range **list, int fd);

#endif
