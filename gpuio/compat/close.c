/* Closing the driver. The last close ends every registration. */
#include "gpuio/compat/parameters.h"
#include "gpuio/compat/registry.h"
#include "gpuio/compat/stream.h"

hipFileError_t API(DriverClose)(void)
{
	struct registry left = { 0 };
	bool valid;

	context_lock();
	valid = driver_is_open() || (context.has_been_open && dialect.closes_again);
	if (driver_is_open() && !--context.uses) {
		left = context.registry;
		context.registry = (struct registry){ 0 };
		stream_deregister_all();
		parameters_reset();
	}
	context_unlock();
	registry_release(&left);
	return status(valid ? hipFileSuccess : hipFileDriverNotInitialized);
}
