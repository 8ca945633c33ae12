/* The threads that take requests from the kernel. */
#ifndef FS_LOOP_H
#define FS_LOOP_H

#include <fuse_lowlevel.h>

/* Call before starting any thread. From then on SIGTERM, SIGINT and SIGHUP wait for loop_run(). */
int loop_catch_signals(void);

/*
 * Serves until an unmount or a signal. After a signal it goes on serving while @wind_down runs.
 * Returns 0 or -errno, once no handler runs any more.
 */
int loop_run(struct fuse_session *session, void (*wind_down)(void));

/*
 * For a handler. Waits for the threads that are serving a RELEASE of @ino: close(2) does not, so
 * its caller's next request can overtake them.
 */
void loop_await_releases(fuse_ino_t ino);

#endif
