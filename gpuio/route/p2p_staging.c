#include "gpuio/route/p2p_staging.h"

#include "gpuio/route/policy.h"

static int create(const struct device_ops *ops, void **out)
{
	int err = ops->alloc(P2P_CHUNK_SIZE, out);

	if (!err && (err = ops->p2p->attach(*out, P2P_CHUNK_SIZE)))
		ops->free(*out);
	return err;
}

static int transfer_through(struct source *source, void *staging, struct p2p_io *io)
{
	struct device *device = source->context->device;
	struct p2p_io hop = *io;
	int err = 0, copy_err = 0;

	hop.ptr = staging;
	if (io->write)
		copy_err = device_copy_now(device, COPY_ON_DEVICE, staging, io->ptr, io->size);
	if (!copy_err)
		err = device->ops->p2p->transfer(source->p2p.file, staging, &hop);
	if (!io->write && hop.done)
		copy_err = device_copy_now(device, COPY_ON_DEVICE, io->ptr, staging, hop.done);
	io->done = copy_err ? 0 : hop.done;
	io->confirmed = hop.confirmed;
	return transfer_copied(source->transfer, copy_err) ?: err;
}

int p2p_staged_transfer(struct source *source, struct p2p_io *io)
{
	struct pool *pool = &source->context->p2p_staging;
	struct pool_item *item;
	int err = pool_get(pool, true, &item);

	if (err)
		return err;
	if (!item->object && create(source->context->device->ops, &item->object)) {
		item->object = NULL;
		err = -EOPNOTSUPP;
	} else {
		err = transfer_through(source, item->object, io);
	}
	pool_put(pool, item);
	return err;
}
