/* What a file was when something was kept of it. */
#ifndef GPUIO_ROUTE_VERSION_H
#define GPUIO_ROUTE_VERSION_H

#include <sys/stat.h>

#include "gpuio/util/base.h"

/* A change within the same clock tick leaves ctime alone, and a direct write stamps it early. */
#define VERSION_SETTLES_NS (2 * NS_PER_S)

/* Whether two looks at one file saw the same contents, and it still exists. */
static inline bool same_version(const struct stat *then, const struct stat *now)
{
	return then->st_size == now->st_size && then->st_ctim.tv_sec == now->st_ctim.tv_sec &&
	       then->st_ctim.tv_nsec == now->st_ctim.tv_nsec && now->st_nlink;
}

/* How long until any further change is sure to show. Keep nothing of the file before that. */
static inline uint64_t version_unsettled_ns(const struct stat *st)
{
	uint64_t settles = ns_of(st->st_ctim) + VERSION_SETTLES_NS;
	uint64_t now = clock_ns(CLOCK_REALTIME);

	return settles - MIN(settles, now);
}

#endif
