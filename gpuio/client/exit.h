/* Keeps the workers of saves and sweeps from calling a runtime that exit() is tearing down. */
#ifndef GPUIO_CLIENT_EXIT_H
#define GPUIO_CLIENT_EXIT_H

/* Call it once the runtime has started, so that our exit handler runs before the runtime's. */
void exit_watch(void);

#endif
