#include "gpuio/client/scratch.h"

#include <unistd.h>
#include <utlist.h>

int scratch_get(struct connection *connection, struct scratch **out)
{
	struct scratch *scratch;
	int err;

	context_lock();
	LL_SEARCH_SCALAR(connection->scratches, scratch, busy, false);
	if (scratch)
		scratch->busy = true;
	context_unlock();

	if (!scratch) {
		scratch = calloc(1, sizeof(*scratch));
		err = scratch ? shm_create(SCRATCH_SIZE, &scratch->shm) : out_of_memory();
		if (err) {
			free(scratch);
			return err;
		}
		scratch->busy = true;
		context_lock();
		LL_PREPEND(connection->scratches, scratch);
		context_unlock();
	}
	*out = scratch;
	return 0;
}

void scratch_put(struct scratch *scratch)
{
	context_lock();
	scratch->busy = false;
	context_unlock();
}

int scratch_share(struct connection *connection, struct scratch *scratch, unsigned *advice)
{
	struct gpuiofs_ioc_register in;
	int err;

	if (scratch->id)
		return 0;
	in = (struct gpuiofs_ioc_register){ .flags = GPUIOFS_IOC_REGISTER_LISTS };
	shm_describe(&scratch->shm, &in);
	err = connection_register(connection, &in);
	*advice = in.status.advice ?: GPUIOFS_ADVICE_LOCAL;
	if (!err)
		scratch->id = in.id;
	return err;
}

void scratch_free_all(struct connection *connection)
{
	struct scratch *scratch, *next;

	LL_FOREACH_SAFE(connection->scratches, scratch, next) {
		shm_destroy(&scratch->shm);
		free(scratch);
	}
}

void scratch_after_fork(struct connection *connection)
{
	struct scratch *scratch;

	LL_FOREACH(connection->scratches, scratch)
		close(scratch->shm.fd);
}
