/* threads FILE: four threads copy a mapped file to the GPU, by calls that the linker has bound. */
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/doubles/hip.h"

#define THREADS 4
#define STEP	(2 * MIB)

#define CHECK(call)                                  \
	do {                                         \
		if (call)                            \
			errx(1, "%s failed", #call); \
	} while (0)

static char *file, *gpu;
static size_t size;
static atomic_size_t next;

#ifdef USE_HIP
hipError_t hipMemcpy(void *dst, const void *src, size_t bytes, hipMemcpyKind kind);

static void use_gpu(void)
{
	CHECK(hipSetDevice(0));
}

#define ALLOCATE(out, bytes)	  hipMalloc((void **)(out), bytes)
#define UPLOAD(dst, src, bytes)	  hipMemcpy(dst, src, bytes, hipMemcpyHostToDevice)
#define DOWNLOAD(dst, src, bytes) hipMemcpy(dst, src, bytes, hipMemcpyDeviceToHost)
#else
static void use_gpu(void)
{
	CUcontext context;

	CHECK(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
}

#define ALLOCATE(out, bytes)	  cuMemAlloc_v2((CUdeviceptr *)(out), bytes)
#define UPLOAD(dst, src, bytes)	  cuMemcpyHtoD_v2((CUdeviceptr)(dst), src, bytes)
#define DOWNLOAD(dst, src, bytes) cuMemcpyDtoH_v2(dst, (CUdeviceptr)(src), bytes)
#endif

static void *upload(UNUSED void *arg)
{
	use_gpu();
	for (size_t at; (at = atomic_fetch_add(&next, STEP)) < size;)
		CHECK(UPLOAD(gpu + at, file + at, MIN(STEP, size - at)));
	return NULL;
}

int main(int argc, char **argv)
{
	int fd = argc == 2 ? open(argv[1], O_RDONLY) : -1;
	pthread_t threads[THREADS];
	char *copy;

	size = lseek(fd, 0, SEEK_END);
	file = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
	CHECK(file == MAP_FAILED || close(fd) || !(copy = malloc(size)));
	use_gpu();
	CHECK(ALLOCATE(&gpu, size));
	for (int i = 0; i < THREADS; i++)
		CHECK(pthread_create(&threads[i], NULL, upload, NULL));
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	CHECK(DOWNLOAD(copy, gpu, size) || memcmp(copy, file, size) != 0);
	free(copy);
	return 0;
}
