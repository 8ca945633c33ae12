/* Gives back the descriptors and the GPU memory that copies have stopped using. */
#ifndef GPUIO_PRELOAD_IDLE_H
#define GPUIO_PRELOAD_IDLE_H

/* Call it after using either. A thread watches them for as long as any are left. */
void idle_watch(void);

void idle_after_fork(void);

#endif
