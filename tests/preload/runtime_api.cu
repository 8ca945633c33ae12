/* runtime_api FILE: copies a mapped file to the GPU in three ways, and resets the device. */
#include <assert.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int, char **argv)
{
	int fd = open(argv[1], O_RDONLY);
	size_t size = lseek(fd, 0, SEEK_END);
	void *file = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0), *copy = malloc(size), *gpu;

	assert(file != MAP_FAILED && !close(fd) && !cudaMalloc(&gpu, size));
	for (int way = 0; way < 3; way++) {
		assert(!cudaMemset(gpu, 0, size));
		if (way == 0)
			assert(!cudaMemcpy(gpu, file, size, cudaMemcpyHostToDevice));
		else if (way == 1)
			assert(!cudaMemcpy(gpu, file, size, cudaMemcpyDefault));
		else
			assert(!cudaMemcpyAsync(gpu, file, size, cudaMemcpyHostToDevice));
		assert(!cudaMemcpy(copy, gpu, size, cudaMemcpyDeviceToHost));
		assert(!memcmp(copy, file, size));
	}
	return cudaGetLastError() || cudaDeviceReset();
}
