#include "fs/posix/mapping.h"

#include <fcntl.h>
#include <unistd.h>

#include "gpuio/util/stamp.h"

void mapping_check(struct node *node)
{
	uint64_t opens = node->mappable_opens, stamp = 0;
	int fd;

	if (opens == node->unmapped_opens || node->writers || node->remote)
		return;
	fd = backing_reopen(node->fd, O_RDONLY | O_NONBLOCK);
	if (fd < 0)
		return;
	if (!stamp_update(fd, &stamp))
		node->unmapped_opens = opens;
	close(fd);
}
