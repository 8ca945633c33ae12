/* Names of memfds that the daemon holds, so that `gpuiofs unmount` can read its state in /proc. */
#ifndef GPUIO_UTIL_LABEL_H
#define GPUIO_UTIL_LABEL_H

#include "gpuio/util/descriptor.h"

/* Takes the major and the minor number of the mount's device, and its source. */
#define LABEL_MOUNT_FORMAT    "gpuiofs-mount-%u:%u %.160s"
#define LABEL_FINISHING_SAVES "gpuiofs-finishing-saves"

/* What /proc/PID/fd shows for a memfd of that name. */
#define MEMFD_LINK(name) "/memfd:" name PROC_DELETED

#endif
