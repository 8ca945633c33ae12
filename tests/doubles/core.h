/* A GPU made of host memory and threads, behind the CUDA driver's interface. */
#ifndef TESTS_DOUBLES_CORE_H
#define TESTS_DOUBLES_CORE_H

#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpuio/util/base.h"
#include "tests/doubles/control.h"
#include "tests/doubles/driver.h"
#include "tests/doubles/ranges.h"

#define MAX_DEVICES 8
#define PAGE	    ((size_t)getpagesize())
#define GRANULE	    (2 * MIB)

struct CUctx_st {
	int ordinal;
	int physical; /* the same in every process */
	atomic_bool active;
	atomic_uint broken; /* a failed copy fails all later calls */
	_Atomic size_t used;
	CUstream null_stream;
};

/* Fails unless this process has started the driver. Then injects any fault of either name. */
CUresult need_driver(const char *function, const char *operation);
/* The same, and also fails unless a healthy context is current. */
CUresult need_context(const char *function, const char *operation);
#define NEED_DRIVER(operation)	TRY(need_driver(__func__, operation))
#define NEED_CONTEXT(operation) TRY(need_context(__func__, operation))

CUcontext context_current(void);
CUcontext context_of(int ordinal); /* NULL if there is no such device */
CUcontext context_of_physical(int physical);
void contexts_clear_errors(void);

extern _Thread_local bool in_host_function;

static inline void *must_allocate(size_t size)
{
	void *memory = calloc(1, size);

	if (!memory)
		abort();
	return memory;
}

enum region_kind {
	REGION_DEVICE,
	REGION_IMPORT,
	REGION_POOL,
	REGION_PIECE,
	REGION_MANAGED, /* the CPU can reach this kind and the rest */
	REGION_HOST,
	REGION_REGISTERED,
};

struct pinned_file;
struct piece;

struct region {
	struct range range;
	enum region_kind kind;
	CUcontext context;
	uint64_t id;
	char *bytes; /* where its contents really are */
	bool readable, writable;
	uint64_t token;		  /* names the file of REGION_DEVICE and REGION_IMPORT */
	unsigned opens;		  /* REGION_IMPORT */
	struct piece *piece;	  /* REGION_PIECE */
	struct range reservation; /* REGION_PIECE */
	unsigned handle_types;	  /* REGION_PIECE */
	struct pinned_file *file; /* REGION_REGISTERED, if it maps a file */
};

/* Read-lock to look at regions or move their bytes; write-lock to add or remove one. */
extern pthread_rwlock_t regions_lock;

struct region *region_at(const void *ptr);
bool region_add(struct region *region);
void region_remove(struct region *region);
/* Removes the region that starts at @ptr, if its kind is in the mask @kinds. Takes the lock. */
struct region *region_take(const void *ptr, unsigned kinds);

static inline bool region_on_device(const struct region *region)
{
	return region && region->kind < REGION_MANAGED;
}

/* Addresses that the CPU cannot touch. */
char *addresses_take(size_t size);
void addresses_return(char *base, size_t size);

/* Counts an allocation against the device's memory. */
CUresult memory_charge(CUcontext context, size_t size);
void memory_refund(CUcontext context, size_t size);

/* Reads a pinned file mapping as a DMA engine would. */
void pinned_read(const struct region *region, char *dst, const char *src, size_t size);

/* One entry of a stream. The stream frees it after run(). */
struct work {
	CUresult (*run)(struct work *work);
	bool always; /* it runs on a broken context too */
	struct work *prev, *next;
};

/* Allocating, pinning and waiting are refused during a global capture, unless a thread opts out. */
CUresult capture_permits(void);

/* Resolves the null stream's names to the current context's. */
CUresult stream_resolve(CUstream *stream);
void stream_push(CUstream stream, struct work *work);
CUresult stream_drain(CUstream stream);
/* Waits for all of a context's streams, or for every context's if NULL. */
void streams_drain(CUcontext context);

#endif
