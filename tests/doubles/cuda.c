/* libcuda.so.1 is the core, with the calls that HIP does not build on. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "tests/doubles/core.h"

const struct flavor flavor = { false, "GPUIOFS_DOUBLE_CUDA", "CUDA_VISIBLE_DEVICES" };

/* Destroys nothing. */
CUresult cuDevicePrimaryCtxReset_v2(UNUSED CUdevice device)
{
	return need_driver(__func__, NULL);
}

CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
	return cuDevicePrimaryCtxReset_v2(device);
}

/* The forms of a function, the preferred first. */
static const struct {
	const char *suffix;
	bool per_thread, second;
} forms[] = {
	{ "_v2_ptsz", true, true }, { "_v2_ptds", true, true }, { "_ptsz", true, false },
	{ "_ptds", true, false },   { "_v2", false, true },	{ "", false, false },
};

static bool has_second_form(const char *symbol, int version)
{
	if (!strcmp(symbol, "cuGetProcAddress"))
		return version >= 12000;
	return version >= (strcmp(symbol, "cuDevicePrimaryCtxReset") ? 3020 : 11000);
}

CUresult cuGetProcAddress(const char *symbol, void **out, int version, uint64_t flags)
{
	/* As in the real driver, the answer does not pass through a hook on dlsym(). */
	void *(*lookup)(void *, const char *) = dlvsym(RTLD_DEFAULT, "dlsym", "GLIBC_2.34");
	void *self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
	char name[128];

	*out = NULL;
	for (size_t i = 0; i < ARRAY_SIZE(forms) && !*out; i++) {
		if (forms[i].per_thread && flags != CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
			continue;
		if (forms[i].second && !has_second_form(symbol, version))
			continue;
		snprintf(name, sizeof(name), "%s%s", symbol, forms[i].suffix);
		*out = lookup(self, name);
	}
	return *out ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuGetProcAddress_v2(const char *symbol, void **out, int version, uint64_t flags,
			     CUdriverProcAddressQueryResult *status)
{
	cuGetProcAddress(symbol, out, version, flags);
	if (status)
		*status = !*out;
	return CUDA_SUCCESS;
}
