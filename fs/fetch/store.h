/* How a store's mount differs from a disk, as far as the daemon can find out. */
#ifndef FS_FETCH_STORE_H
#define FS_FETCH_STORE_H

#include <stdbool.h>
#include <stdint.h>

enum store_pages {
	STORE_KEEPS_PAGES,
	STORE_DROPS_PAGES,  /* at each open of the file, as most mounts of object stores do */
	STORE_HAS_NO_PAGES, /* its reads bypass the page cache */
};

/*
 * How the remote filesystem @device caches pages. Probes it once, with @fd, a file of it that is
 * open for reading.
 */
enum store_pages store_probe(uint64_t device, int fd);

/* The result of store_probe(), or STORE_KEEPS_PAGES if there is none yet. */
enum store_pages store_recall(uint64_t device);

/*
 * Dropping pages or having none marks an object store's mount, which is quick only for reads in
 * order: it downloads far ahead of each descriptor.
 */
static inline bool store_is_sequential(enum store_pages pages)
{
	return pages != STORE_KEEPS_PAGES;
}

/*
 * Whether each open for writing may be an upload of its own, which replaces the file when it is
 * closed. A writer must then be the only one to open it.
 */
bool store_uploads_each_open(uint64_t device);

/*
 * Whether the store is known to report a file's version as freshly during an open as after it. Some
 * mounts, such as s3fs, report cached attributes until the file has been opened.
 */
bool store_allows_early_check(uint64_t device);

/* Whether the store may accept writes only at a file's end. Probing that could lose the file. */
bool store_wants_order(uint64_t device, int fd);

#endif
