/*
 * A call that meets a file replaced behind the mount gives ESTALE, and the kernel tries the path
 * again, but only once. So the second lookups bypass a remote store's cache of names, and for an
 * open, the file that they find is held until the open arrives.
 */
#ifndef FS_POSIX_RETRY_H
#define FS_POSIX_RETRY_H

#include "fs/posix/node.h"

/* Call when the thread behind @req gets ESTALE because a file is gone from the store. */
void retry_distrust_names(fuse_req_t req);

/* Call when that thread gets ESTALE for any cause, perhaps on its way to an open. */
void retry_expect(fuse_req_t req);

/* As node_lookup(). If the thread is expected to retry an open, also holds the node for it. */
int retry_lookup(fuse_req_t req, struct node *parent, const char *name, struct backing_stat *stat,
		 struct node **out);

/* Call at an open. Returns the node held for it, for the caller to drop, or NULL. */
struct node *retry_end(fuse_req_t req);

/* Call when the thread does something other than an open. Drops the node held for it. */
void retry_cancel(fuse_req_t req);

#endif
