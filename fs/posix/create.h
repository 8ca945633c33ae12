/* Makes files of every type in the backing directory. */
#ifndef FS_POSIX_CREATE_H
#define FS_POSIX_CREATE_H

#include "fs/posix/node.h"

struct creation {
	const char *name;
	mode_t mode; /* with the type */
	dev_t device;
	const char *target; /* of a symbolic link */
	bool open;	    /* return a descriptor, opened with flags */
	int flags;
};

/* Makes a file in the held @parent, as the caller. Returns 0 or a descriptor, or -errno. */
int create_as_caller(fuse_req_t req, struct node *parent, struct creation what);

#endif
