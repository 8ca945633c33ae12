/* Devices and their primary contexts. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/doubles/core.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct CUctx_st contexts[MAX_DEVICES];
static atomic_int count;
static bool forked;

static _Thread_local CUcontext stack[16];
static _Thread_local size_t depth;

_Thread_local bool in_host_function;

CUcontext context_current(void)
{
	return depth ? stack[depth - 1] : NULL;
}

CUcontext context_of(int ordinal)
{
	return ordinal >= 0 && ordinal < count ? &contexts[ordinal] : NULL;
}

CUcontext context_of_physical(int physical)
{
	for (int i = 0; i < count; i++)
		if (contexts[i].physical == physical)
			return &contexts[i];
	return NULL;
}

void contexts_clear_errors(void)
{
	for (int i = 0; i < count; i++)
		contexts[i].broken = 0;
}

CUresult need_driver(const char *function, const char *operation)
{
	if (!count || forked)
		return CUDA_ERROR_NOT_INITIALIZED;
	if (in_host_function) {
		violation("a host function called %s", function);
		return CUDA_ERROR_NOT_PERMITTED;
	}
	TRY(fault(function));
	return fault(operation);
}

CUresult need_context(const char *function, const char *operation)
{
	TRY(need_driver(function, operation));
	return context_current() ? context_current()->broken : CUDA_ERROR_INVALID_CONTEXT;
}

static void note_fork(void)
{
	forked = true;
}

static void find_devices(void)
{
	const char *visible = getenv(flavor.visible);
	int present = MIN(settings->devices, MAX_DEVICES), found = 0;

	/* Under MIG the devices are instances of one GPU, and a process sees only its first. */
	while (found < present && !(found && settings->mig)) {
		long physical = found;

		if (visible) {
			char *end;

			physical = strtol(visible, &end, 10);
			if (end == visible || physical < 0 || physical >= present)
				break;
			visible = end + (*end == ',');
		}
		contexts[found].ordinal = found;
		contexts[found++].physical = (int)physical;
	}
	if (found)
		pthread_atfork(NULL, NULL, note_fork);
	count = found;
}

CUresult cuInit(unsigned flags)
{
	if (flags)
		return CUDA_ERROR_INVALID_VALUE;
	if (forked)
		return CUDA_ERROR_NOT_INITIALIZED;
	if (count)
		return CUDA_SUCCESS;
	pthread_mutex_lock(&lock);
	CUresult result = control_open() ? fault("init") : CUDA_ERROR_NO_DEVICE;

	if (!result && !count)
		find_devices();
	pthread_mutex_unlock(&lock);
	return result || count ? result : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version)
{
	*version = 13000;
	return CUDA_SUCCESS;
}

static CUresult describe_error(CUresult code, bool by_name, const char **out)
{
#define ENTRY(name, text)         \
	{                         \
		name, #name, text \
	}
	static const struct {
		CUresult code;
		const char *name, *text;
	} errors[] = {
		ENTRY(CUDA_SUCCESS, "no error"),
		ENTRY(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
		ENTRY(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
		ENTRY(CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
		ENTRY(CUDA_ERROR_DEVICE_UNAVAILABLE, "device busy or unavailable"),
		ENTRY(CUDA_ERROR_NO_DEVICE, "no device is detected"),
		ENTRY(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
		ENTRY(CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
		ENTRY(CUDA_ERROR_ALREADY_MAPPED, "resource already mapped"),
		ENTRY(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "peer access is not supported"),
		ENTRY(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"),
		ENTRY(CUDA_ERROR_NOT_FOUND, "not found"),
		ENTRY(CUDA_ERROR_NOT_READY, "device not ready"),
		ENTRY(CUDA_ERROR_ILLEGAL_ADDRESS, "illegal memory access"),
		ENTRY(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "memory is already mapped"),
		ENTRY(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "memory is not registered"),
		ENTRY(CUDA_ERROR_NOT_PERMITTED, "operation not permitted"),
		ENTRY(CUDA_ERROR_NOT_SUPPORTED, "operation not supported"),
		ENTRY(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not permitted during capture"),
		ENTRY(CUDA_ERROR_UNKNOWN, "unknown error"),
	};

	*out = NULL;
	for (size_t i = 0; i < ARRAY_SIZE(errors); i++)
		if (errors[i].code == code)
			*out = by_name ? errors[i].name : errors[i].text;
	return *out ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult code, const char **out)
{
	return describe_error(code, true, out);
}

CUresult cuGetErrorString(CUresult code, const char **out)
{
	return describe_error(code, false, out);
}

static CUresult need_device(const char *function, CUdevice device)
{
	TRY(need_driver(function, NULL));
	return context_of(device) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

#define NEED_DEVICE(device) TRY(need_device(__func__, device))

CUresult cuDeviceGetCount(int *out)
{
	NEED_DRIVER(NULL);
	*out = count;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *out, int ordinal)
{
	NEED_DEVICE(ordinal);
	*out = ordinal;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
	NEED_DEVICE(device);
	snprintf(name, size, "%s test double%s", flavor.hip ? "HIP" : "CUDA",
		 settings->mig ? " MIG 1g.10gb" : "");
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
	NEED_DEVICE(device);
	if (!settings->uuids)
		return CUDA_ERROR_NOT_SUPPORTED;
	/* HIP's is text with no terminator; CUDA's is binary and may hold zeros. */
	memcpy(uuid->bytes, flavor.hip ? "d0ub1e0123456780" : "\xd0\x0b\x00\x1e-double-cuda", 16);
	uuid->bytes[15] = (char)('0' + contexts[device].physical);
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *text, int size, CUdevice device)
{
	NEED_DEVICE(device);
	if (size < 13)
		return CUDA_ERROR_INVALID_VALUE;
	snprintf(text, size, flavor.hip ? "0000:c%x:00.0" : "0000:A%X:00.0",
		 settings->mig ? 0 : contexts[device].physical);
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *out, CUdevice_attribute attribute, CUdevice device)
{
	NEED_DEVICE(device);
	if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_MODE)
		*out = settings->exclusive ? CU_COMPUTEMODE_EXCLUSIVE_PROCESS : 0;
	else if (attribute == CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED)
		*out = settings->read_only_pins || settings->claims_read_only_pins;
	else if (attribute == CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES)
		*out = !!settings->host_page_tables;
	else if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
		*out = 4;
	else
		return CUDA_ERROR_INVALID_VALUE;
	return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *out, CUdevice device)
{
	NEED_DEVICE(device);
	*out = settings->memory;
	return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *out, CUdevice device, CUdevice peer)
{
	NEED_DEVICE(device);
	*out = settings->peers && device != peer;
	return context_of(peer) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

/* Each process with a context holds a shared lock, which a mapping keeps until it exits. */
static CUresult activate(CUcontext context)
{
	CUresult result = fault("context");
	char name[32];
	int fd;

	if (result)
		return result;
	snprintf(name, sizeof(name), "context.%d", context->physical);
	fd = control_file(name, O_CREAT);
	if (settings->exclusive && !flavor.hip && flock(fd, LOCK_EX | LOCK_NB)) {
		result = CUDA_ERROR_DEVICE_UNAVAILABLE;
	} else {
		flock(fd, LOCK_SH);
		madvise(mmap(NULL, PAGE, PROT_NONE, MAP_SHARED, fd, 0), PAGE, MADV_DONTFORK);
		context->active = true;
		counters->contexts++;
	}
	close(fd);
	return result;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device)
{
	CUresult result = CUDA_SUCCESS;

	NEED_DEVICE(device);
	pthread_mutex_lock(&lock);
	if (!contexts[device].active)
		result = activate(&contexts[device]);
	pthread_mutex_unlock(&lock);
	if (!result)
		*out = &contexts[device];
	return result;
}

/* Contexts last as long as the process. */
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
	NEED_DEVICE(device);
	return contexts[device].active ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
	NEED_DEVICE(device);
	*flags = 0;
	*active = contexts[device].active;
	return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context)
{
	NEED_DRIVER(NULL);
	if (context < contexts || context >= contexts + count || !context->active)
		return CUDA_ERROR_INVALID_CONTEXT;
	if (depth == ARRAY_SIZE(stack)) {
		violation("contexts are pushed and never popped");
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	stack[depth++] = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *out)
{
	NEED_DRIVER(NULL);
	if (!depth)
		return CUDA_ERROR_INVALID_CONTEXT;
	if (out)
		*out = context_current();
	depth--;
	return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
	NEED_DRIVER(NULL);
	if (depth)
		depth--;
	return context ? cuCtxPushCurrent_v2(context) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *out)
{
	NEED_DRIVER(NULL);
	*out = context_current();
	return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *out)
{
	NEED_DRIVER(NULL);
	if (!context_current())
		return CUDA_ERROR_INVALID_CONTEXT;
	*out = context_current()->ordinal;
	return CUDA_SUCCESS;
}

CUresult cuCtxSetLimit(UNUSED CUlimit limit, size_t value)
{
	NEED_CONTEXT(NULL);
	counters->limits_zeroed += !value;
	return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
	NEED_CONTEXT(NULL);
	streams_drain(context_current());
	return context_current()->broken;
}

/* Kernels are counted and do nothing. */
CUresult cuModuleLoadData(CUmodule *out, const void *image)
{
	NEED_CONTEXT(NULL);
	*out = (CUmodule)image;
	return CUDA_SUCCESS;
}

CUresult cuModuleUnload(UNUSED CUmodule module)
{
	return need_context(__func__, NULL);
}

CUresult cuModuleGetFunction(CUfunction *out, CUmodule module, UNUSED const char *name)
{
	NEED_CONTEXT(NULL);
	*out = (CUfunction)module;
	return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(UNUSED CUfunction function, UNUSED unsigned grid_x, UNUSED unsigned grid_y,
			UNUSED unsigned grid_z, UNUSED unsigned block_x, UNUSED unsigned block_y,
			UNUSED unsigned block_z, UNUSED unsigned shared, CUstream stream,
			UNUSED void **arguments, UNUSED void **extra)
{
	NEED_CONTEXT(NULL);
	counters->kernels++;
	return stream_resolve(&stream);
}
