/*
 * The cache of pinned windows: stretches of a file's page cache that a GPU can copy from. It keeps
 * them within a budget; catalog.h keeps them from going stale.
 */
#ifndef GPUIO_ROUTE_WINDOW_H
#define GPUIO_ROUTE_WINDOW_H

#include "gpuio/route/route.h"
#include "gpuio/util/base.h"

#define WINDOW_SIZE (32 * MIB)

struct window;

/* The windows of one version of a file. */
struct window_file {
	int fd;
	uint64_t size;
	atomic_uint refs; /* each pinned window has one too */

	/* These belong to window.c. */
	bool retired;
	struct window *windows;
};

/* Keeps a duplicate of @fd. NULL if descriptors or memory run out. */
struct window_file *window_file_create(int fd, uint64_t size);

/* Drops its windows, each as soon as it is unused, and puts the creator's reference. */
void window_file_retire(struct window_file *file);

struct window_file *window_file_hold(struct window_file *file);
void window_file_put(struct window_file *file);

enum window_demand {
	DEMAND_SLIGHT, /* too little of it has been asked for to repay pinning */
	DEMAND_SOME,
	DEMAND_STEADY, /* it is being read for the third time, and the engine never rests */
};

/* The pinned window that holds @offset, or NULL. A miss counts @size bytes towards its demand. */
struct window *window_find(struct window_file *file, uint64_t offset, uint64_t size,
			   enum window_demand *demand);

/* Notes that the window that holds @offset should be pinned when nothing else is going on. */
void window_defer(struct window_file *file, uint64_t offset, struct device *device);

/* Waits up to @ns for a deferred window, and says whether there is one. */
bool window_await_deferred(uint64_t ns);

/* Pins one of them, if the budget has room to spare. */
void window_pin_deferred(void);

/* Pins the window that holds @offset, with @device entered. Returns 0, or the reasons why not. */
uint64_t window_pin(struct window_file *file, uint64_t offset, struct device *device,
		    struct window **out);

/* Where the byte at that offset of the file lies. */
const char *window_address(const struct window *window, uint64_t offset);

/* Call once no copy reads it any more. */
void window_put(struct window *window);

/* The budget starts as 0. Lowering it drops the windows that are not in use. */
void window_set_budget(uint64_t bytes);

/* Lowers the limit if memory is short, and raises it again afterwards. Call it regularly. */
void window_heed_pressure(void);

/* Whether one more window can be pinned without dropping another. */
bool window_room_to_spare(void);

/* What memory pressure leaves of the budget. */
uint64_t window_limit(void);

#endif
