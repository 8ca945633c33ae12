/* The pagecache route: the GPU's copy engine reads pinned windows, which takes no CPU copy. */
#ifndef GPUIO_ROUTE_PAGECACHE_H
#define GPUIO_ROUTE_PAGECACHE_H

#include "gpuio/route/bounce.h"
#include "gpuio/route/window.h"

/* It serves the thread that made it, which has the device entered meanwhile. */
struct pagecache;

/* What its assistants cannot read goes to @fallback, whose transfer this route serves too. */
int pagecache_create(struct bounce *fallback, struct pagecache **out);

/* Waits for all copies, and frees the route. */
void pagecache_finish(struct pagecache *route);

/* Queues the copy of @span, which lies in @window, and takes over the reference to that. */
void pagecache_copy(struct pagecache *route, struct window *window, struct span span);

/* The same for a cached span whose window is not pinned yet. Returns 0, or the reasons why not. */
uint64_t pagecache_pin_and_copy(struct pagecache *route, struct window_file *file,
				struct span span);

/*
 * Offers such a span to assistants instead, which read while the caller pins others. They take only
 * as much as the pinning leaves of the link. False if they have enough, or no stage.
 */
bool pagecache_delegate(struct pagecache *route, struct span span);

#endif
