/* Preloaded into the daemon, makes calloc() fail while the file $GPUIOFS_TEST_NO_MEMORY exists. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void *libc_calloc(size_t nmemb, size_t size) __asm__("__libc_calloc");

void *calloc(size_t nmemb, size_t size)
{
	const char *flag = getenv("GPUIOFS_TEST_NO_MEMORY");

	/* libfuse allocates a small struct for each request, without which none would be served. */
	if (nmemb * size > 1024 && flag && !strcmp(program_invocation_short_name, "gpuiofsd") &&
	    !access(flag, F_OK)) {
		errno = ENOMEM;
		return NULL;
	}
	return libc_calloc(nmemb, size);
}
