#include "gpuio/util/hello.h"

#include "gpuio/util/error.h"

int hello_ask(int fd, struct gpuiofs_ioc_hello *out)
{
	struct gpuiofs_ioc_hello hello = { .version = GPUIOFS_IOC_VERSION };

	while (ioctl(fd, GPUIOFS_IOC_HELLO, &hello))
		if (errno != EINTR)
			return negative_errno();
	if (hello.magic != GPUIOFS_IOC_MAGIC)
		return -ENOTTY;
	*out = hello;
	return 0;
}
