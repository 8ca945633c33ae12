#include "gpuio/compat/open.h"

#include "gpuio/compat/parameters.h"

static void add_use(bool only_first)
{
	context_lock();
	if (!context.uses)
		parameters_apply();
	if (!context.uses || !only_first)
		context.uses++;
	context.has_been_open = true;
	context_unlock();
}

void driver_ensure_open(void)
{
	if (!driver_is_open())
		add_use(true);
}

hipFileError_t API(DriverOpen)(void)
{
	add_use(false);
	return status(hipFileSuccess);
}

int64_t API(UseCount)(void)
{
	return context.uses;
}
