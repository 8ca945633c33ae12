#include "gpuio/preload/next_dlsym.h"

#include <dlfcn.h>

lookup_function *next_dlsym(void)
{
	static lookup_function *_Atomic next;

	if (!next) {
		lookup_function *libc = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");

		next = libc(RTLD_NEXT, "dlsym");
	}
	return next;
}
