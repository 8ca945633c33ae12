#include "gpuio/client/map.h"

#include <sys/socket.h>
#include <unistd.h>

#include "gpuio/client/temp_export.h"
#include "gpuio/util/packet.h"

struct gpuiofs_ioc_map map_request(const struct device *device, enum gpuiofs_delivery delivery)
{
	struct gpuiofs_ioc_map request = {
		.runtime = device->ops->kind == DEVICE_HIP ? GPUIOFS_RUNTIME_HIP
							   : GPUIOFS_RUNTIME_CUDA,
		.delivery = delivery,
	};

	memcpy(request.uuid, device->uuid, sizeof(request.uuid));
	memcpy(request.pci, device->pci, sizeof(request.pci));
	return request;
}

static int receive_descriptor(int socket)
{
	struct packet_fds fds = { 0 };
	char byte;
	int err = packet_receive(socket, &byte, 1, &fds, MSG_DONTWAIT);

	if (!err && fds.count == 1)
		return fds.fd[0];
	packet_close_fds(&fds);
	return fail_because(err ?: -EPROTO, "cannot receive the copy's descriptor");
}

int map_receive(const struct file *file, struct gpuiofs_ioc_map *request)
{
	int pair[2], ret;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair))
		return fail_errno("cannot make a socket");
	request->socket_fd = pair[1];
	ret = temp_export_call(file, NULL, 0, NULL, GPUIOFS_IOC_MAP, request, &request->status)
		      ?: receive_descriptor(pair[0]);
	close(pair[0]);
	close(pair[1]);
	return ret;
}

int map_import(struct device *device, int fd, size_t span, struct import *out)
{
	const struct device_ops *ops = device->ops;
	struct device_scope scope;
	int err = ops->enter(device, &scope);

	if (err)
		return err;
	err = ops->import_reserve(span, out);
	out->read_only = true;
	if (!err && (err = ops->import_piece(device, out, fd, span)))
		ops->release(out);
	ops->leave(&scope);
	return err;
}

void map_release(struct device *device, struct import *import)
{
	struct device_scope scope;

	if (device->ops->enter(device, &scope))
		return;
	device->ops->release(import);
	device->ops->leave(&scope);
}
