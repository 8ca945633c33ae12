/* The stream calls, and the flags that streams are registered with. */
#ifndef GPUIO_COMPAT_STREAM_H
#define GPUIO_COMPAT_STREAM_H

/* With the context's lock held. Ends every stream's registration. */
void stream_deregister_all(void);

#endif
