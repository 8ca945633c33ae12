/* What the session and the request handlers share. */
#ifndef FS_STATE_H
#define FS_STATE_H

#include <fuse_lowlevel.h>

#include "fs/options.h"

/* Constant while requests are served. */
extern struct fs {
	struct options options;
	struct fuse_session *session;
} fs;

#endif
