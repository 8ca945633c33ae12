/*
 * The files that the engine keeps warm: whole copies in GPU memory, or pinned page cache. Each is
 * of one version of its file. Views hold the memory themselves, so dropping a copy never harms one.
 */
#ifndef GPUIO_ENGINE_RESIDENT_H
#define GPUIO_ENGINE_RESIDENT_H

#include "gpuio/engine/job.h"

#define RESIDENT_ALIGNMENT 256

struct resident {
	struct device *device; /* the host, for pinned page cache */
	struct stat version;
	int file;
	char label[256];

	struct import memory; /* the file lies at @skew in it */
	size_t skew;
	int piece; /* its descriptor, or -1 if the runtime cannot share it read-only */

	/* These belong to resident.c. */
	bool filling, listed;
	unsigned refs;
	size_t footprint; /* what it takes of the budget */
	struct resident *prev, *next;
};

/* For each GPU; UINT64_MAX leaves a quarter of it free. */
void resident_set_budget(uint64_t bytes);

/*
 * Makes an empty resident, with its memory, for each of @devices that lacks this version of the
 * job's file; waits for those that another job is filling. Returns how many it put in @out.
 */
int resident_claim(struct job *job, const struct stat *version, struct device **devices,
		   size_t count, struct resident **out);

/* Ends a claim. Unless it is @filled, the resident goes. */
void resident_settle(struct resident *resident, bool filled);

/* Waits likewise. *@out is NULL if there is none of that version, or stays until resident_put(). */
int resident_get(struct job *job, const struct stat *version, struct device *device,
		 struct resident **out);
void resident_put(struct resident *resident);

void resident_evict(dev_t dev, ino_t ino);

/* Drops the residents of changed and deleted files. Call it regularly. */
void resident_sweep(void);

/* Answers a REQUEST_HELD. */
int resident_describe(struct job *job);

void resident_count(struct usage *out);

#endif
