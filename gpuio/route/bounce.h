/* The bounce route: a team of threads reads or writes, each through a stage of its own. */
#ifndef GPUIO_ROUTE_BOUNCE_H
#define GPUIO_ROUTE_BOUNCE_H

#include "gpuio/route/backlog.h"

struct bounce {
	struct backlog backlog;
	uint64_t file_end;	  /* the file is known to reach this far */
	_Atomic uint64_t helping; /* what a thread takes at a time */
	_Atomic uint64_t stripe;  /* if not 0, what a thread reserves of a span, to read in order */
};

void bounce_init(struct bounce *bounce, struct transfer *transfer, uint64_t file_end);

/* Leaves @span to this route, for @reasons. Nothing moves until a team is called. */
void bounce_add(struct bounce *bounce, struct span span, uint64_t reasons);

/* Calls the rest of the team, which starts on the backlog without the caller. */
void bounce_start(struct bounce *bounce);

/* Works along until everything has arrived. Call it exactly once. */
void bounce_finish(struct bounce *bounce);

#endif
