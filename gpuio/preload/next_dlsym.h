/* The dlsym() that ours stands in for. */
#ifndef GPUIO_PRELOAD_NEXT_DLSYM_H
#define GPUIO_PRELOAD_NEXT_DLSYM_H

typedef void *lookup_function(void *handle, const char *name);

/* The C library's, or that of another library which hooks it. */
lookup_function *next_dlsym(void);

#endif
