/*
 * Decides how one piece of a range is moved: by which route, in what chunks, on how many threads,
 * and whether the cache takes its block. It is a pure function, and holds the routes' tuning.
 */
#ifndef GPUIO_ROUTE_POLICY_H
#define GPUIO_ROUTE_POLICY_H

#include "gpuio/route/route.h"

/* Limits of one context. */
#define MAX_WORKERS	   48
#define MAX_REMOTE_WORKERS 256
#define STAGING_POOL_SIZE  (256 * MIB)
#define STAGING_SIZE	   (4 * MIB)

/* More threads add CPU time but no speed on a PCIe 5 link, and only slow a disk. */
#define MAX_THREADS 16
/* For shorter ranges, packing by the CPU is quicker than a GPU copy for each. */
#define MIN_LARGE (256 * KIB)
/* A named file that gives more than this is planned like any other file. */
#define MAX_NAMED_SIZE STAGING_SIZE
/* What one read or write costs beyond its bytes, in bytes. */
#define CALL_COST (16 * KIB)
/* The vendors' P2P calls are synchronous, so threads make the disk's queue. */
#define P2P_THREADS    4
#define P2P_CHUNK_SIZE (8 * MIB)

enum route_kind {
	ROUTE_CACHED, /* the routes "pagecache" and "memory" */
	ROUTE_P2P,
	ROUTE_BOUNCE,
	ROUTE_NAMED, /* bounces too, and opens each file */
};

/* What limits a transfer's speed. Transfers with the same bound divide its threads. */
enum bound {
	BOUND_NONE,
	BOUND_LINK,
	BOUND_PROCESSORS,
	BOUND_DISK,
	BOUNDS
};

/* Facts that are expensive to find, so the policy asks for each only when it matters. */
enum question {
	ASK_NOTHING,
	ASK_CACHE,	 /* for hit */
	ASK_BLOCK_PAGES, /* for in_page_cache, of the piece's whole block */
	ASK_PIECE_PAGES, /* the same, of the piece */
	ASK_SAMPLE,	 /* the same, by one sample of the file */
	ASK_P2P,	 /* for p2p */
};

enum answer {
	UNKNOWN,
	NO,
	YES
};

struct facts {
	unsigned processors;
	uint64_t fill_rate; /* of one thread from the page cache, in bytes a microsecond; or 0 */
	unsigned others[BOUNDS]; /* transfers running in this process */

	/* The transfer, as far as it concerns one file. */
	bool write, direct, remote, sequential, in_order, host, discard, named, require_p2p;
	uint64_t bytes, ranges;
	bool dense;	    /* its ranges leave few gaps */
	uint64_t file_size; /* 0 if unknown */
	uint64_t queued;    /* bytes that are planned and not yet on the link */
	uint64_t deferred;  /* bytes left to workers since the owner last pinned */

	/* The piece, which lies within one block. */
	uint64_t size, range_size;
	bool past_end;
	bool leftover; /* a route has handed it back */

	bool has_cache;
	uint64_t not_admitted; /* reasons why the cache takes no more of this file */
	enum answer hit;
	uint64_t block_size, asked; /* on a miss: the block's bytes, and how many were asked for */
	bool room;		    /* likewise: it fits without evicting another */
	unsigned pin_rate; /* likewise: bytes a nanosecond for pages; 0 if it would be a copy */

	enum answer in_page_cache;
	enum answer p2p;
	uint64_t p2p_refusal; /* reasons, if not */
};

enum admission {
	ADMIT_NEVER,
	ADMIT_NOW,
	ADMIT_LATER, /* when the engine is idle */
};

struct decision {
	enum question question; /* if set, the rest is not: answer it, and decide again */
	enum route_kind route;
	uint64_t reasons;
	enum admission admission;
	enum bound bound;

	bool staged;	     /* chunks need room in a staging buffer */
	bool direct;	     /* their I/O bypasses the page cache */
	bool in_order;	     /* no two of its writes may be in flight */
	bool waits;	     /* fills wait for storage, so the owner leaves them to workers */
	bool brief;	     /* as in struct work */
	bool demotes;	     /* fills push their bytes out of the core's own cache */
	unsigned threads;    /* that fill at once, the owner included */
	size_t chunk_size;   /* what is copied at once */
	size_t slice_size;   /* what a thread takes of a chunk at a time */
	size_t stripe_size;  /* if not 0, this much is read in order, a chunk at a time */
	uint64_t max_queued; /* planning pauses above this */
	uint64_t in_flight;  /* copying pauses above this */
};

struct decision policy_decide(const struct facts *facts);

#endif
