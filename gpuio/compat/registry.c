#include "gpuio/compat/registry.h"

#include <fcntl.h>
#include <uthash.h>

#include "gpuio/compat/open.h"
#include "gpuio/compat/parameters.h"
#include "gpuio/compat/stats.h"

struct handle {
	int fd;
	struct gpuiofs_file *file;
	UT_hash_handle fd_link, file_link;
};

struct known_buffer {
	void *base;
	size_t size;
	struct gpuiofs_buffer_info info;
	UT_hash_handle hh;
};

bool handle_is_live(struct gpuiofs_file *file)
{
	return gpuiofs_readv(file, NULL, 0, 0) != -EBADF ||
	       gpuiofs_writev(file, NULL, 0, 0) != -EBADF;
}

static void handle_remove(struct handle *handle)
{
	HASH_DELETE(fd_link, context.registry.by_fd, handle);
	HASH_DELETE(file_link, context.registry.by_file, handle);
	free(handle);
}

static int handle_add(int fd, struct gpuiofs_file *file)
{
	struct handle *handle;

	HASH_FIND(fd_link, context.registry.by_fd, &fd, sizeof(fd), handle);
	if (handle && handle_is_live(handle->file))
		return hipFileHandleAlreadyRegistered;
	if (handle)
		handle_remove(handle);
	handle = malloc(sizeof(*handle));
	if (!handle)
		return hipFileInternalError;
	*handle = (struct handle){ .fd = fd, .file = file };
	HASH_ADD(fd_link, context.registry.by_fd, fd, sizeof(fd), handle);
	HASH_ADD(file_link, context.registry.by_file, file, sizeof(void *), handle);
	return 0;
}

static int handle_refusal(int fd, int err)
{
	switch (err) {
	case -EBADF:
		return fcntl(fd, F_GETFD) < 0 ? hipFileInvalidValue : hipFileInvalidFileOpenFlag;
	case -EISDIR:
	case -EINVAL:
		return hipFileInvalidFileType;
	default:
		return hipFileInternalError;
	}
}

static int handle_register(hipFileHandle_t *out, const hipFileDescr_t *descr)
{
	struct gpuiofs_file *file;
	int err;

	if (dialect.null_opens || (out && descr))
		driver_ensure_open();
	if (!out || !descr)
		return hipFileInvalidValue;
	if (descr->type != hipFileHandleTypeOpaqueFD)
		return hipFileIONotSupported;
	err = gpuiofs_file_register(descr->handle.fd, parameters_file_flags(), &file);
	if (err)
		return handle_refusal(descr->handle.fd, err);

	context_lock();
	err = handle_add(descr->handle.fd, file);
	context_unlock();
	if (err)
		gpuiofs_file_unregister(file);
	else
		*out = file;
	return err;
}

hipFileError_t API(HandleRegister)(hipFileHandle_t *fh, hipFileDescr_t *descr)
{
	return stats_call(COUNTER(hdl_register_ops), handle_register(fh, descr));
}

void API(HandleDeregister)(hipFileHandle_t fh)
{
	struct handle *handle;

	context_lock();
	HASH_FIND(file_link, context.registry.by_file, &fh, sizeof(fh), handle);
	if (handle)
		handle_remove(handle);
	context_unlock();
	stats_call(COUNTER(hdl_deregister_ops),
		   gpuiofs_file_unregister(fh) ? hipFileHandleNotRegistered : 0);
}

bool buffer_is_known(const void *base, size_t size, struct gpuiofs_buffer_info *info)
{
	const struct known_buffer *buffer;
	bool known;

	context_lock();
	HASH_FIND_PTR(context.registry.buffers, &base, buffer);
	known = buffer && size <= buffer->size;
	if (known)
		*info = buffer->info;
	context_unlock();
	return known;
}

static struct known_buffer *buffer_take(const void *base)
{
	struct known_buffer *buffer;

	context_lock();
	HASH_FIND_PTR(context.registry.buffers, &base, buffer);
	if (buffer)
		HASH_DEL(context.registry.buffers, buffer);
	context_unlock();
	return buffer;
}

static int buffer_register(void *base, size_t size, int flags)
{
	struct known_buffer *buffer, *old;
	int err;

	/* Relaxed ordering is a hint, but no buffer here can be reached by RDMA. */
	if (!base || !size || flags & ~HIPFILE_RDMA_RELAXED_ORDERING)
		return hipFileInvalidValue;
	buffer = calloc(1, sizeof(*buffer));
	err = buffer ? gpuiofs_buffer_register(base, size, 0) : -ENOMEM;
	if (err) {
		free(buffer);
		if (err == -EEXIST)
			return hipFileMemoryAlreadyRegistered;
		return err == -ENOMEM ? hipFileInternalError : hipFileHipPointerRangeError;
	}
	buffer->base = base;
	buffer->size = size;
	gpuiofs_buffer_query(base, size, &buffer->info);
	stats_buffer(&buffer->info, size, true);

	context_lock();
	HASH_REPLACE_PTR(context.registry.buffers, base, buffer, old);
	context_unlock();
	if (old)
		stats_buffer(&old->info, old->size, false);
	free(old);
	return 0;
}

hipFileError_t API(BufRegister)(const void *buffer_base, size_t length, int flags)
{
	driver_ensure_open();
	return stats_call(COUNTER(buf_register_ops),
			  buffer_register((void *)buffer_base, length, flags));
}

hipFileError_t API(BufDeregister)(const void *buffer_base)
{
	struct known_buffer *buffer = buffer_take(buffer_base);
	int err = 0;

	if (!buffer_base && dialect.null_is_invalid)
		err = hipFileInvalidValue;
	else if (gpuiofs_buffer_unregister((void *)buffer_base))
		err = driver_is_open() ? hipFileMemoryNotRegistered : hipFileDriverClosing;
	if (buffer)
		stats_buffer(&buffer->info, buffer->size, false);
	free(buffer);
	return stats_call(COUNTER(buf_deregister_ops), err);
}

/* Another API may have ended the registration, and made a new one at the same address. */
static void buffer_release(struct known_buffer *buffer)
{
	struct gpuiofs_buffer_info now;

	if (!gpuiofs_buffer_query(buffer->base, 1, &now) &&
	    now.registration == buffer->info.registration)
		gpuiofs_buffer_unregister(buffer->base);
	stats_buffer(&buffer->info, buffer->size, false);
	free(buffer);
}

void registry_release(struct registry *taken)
{
	struct handle *handle = taken->by_fd;
	struct known_buffer *buffer = taken->buffers;

	HASH_CLEAR(fd_link, taken->by_fd);
	HASH_CLEAR(file_link, taken->by_file);
	HASH_CLEAR(hh, taken->buffers);
	for (struct handle *next; handle; handle = next) {
		next = handle->fd_link.next;
		gpuiofs_file_unregister(handle->file);
		free(handle);
	}
	for (struct known_buffer *next; buffer; buffer = next) {
		next = buffer->hh.next;
		buffer_release(buffer);
	}
}
