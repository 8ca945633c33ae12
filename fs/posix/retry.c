#include "fs/posix/retry.h"

#include <errno.h>
#include <unistd.h>

#include "gpuio/util/base.h"

#define RETRY_TIMEOUT_NS (500 * NS_PER_MS)

/* Indexed by thread id. A collision costs one thread its protection. */
static struct slot {
	_Atomic pid_t thread;
	_Atomic uint64_t deadline_ns;
	struct node *_Atomic held;
	_Atomic uint64_t distrust_until_ns;
} slots[32];

static struct slot *slot_of(fuse_req_t req)
{
	return &slots[(unsigned)fuse_req_ctx(req)->pid % ARRAY_SIZE(slots)];
}

static bool is_expected(fuse_req_t req)
{
	const struct slot *slot = slot_of(req);

	return slot->thread == fuse_req_ctx(req)->pid && now_ns() < slot->deadline_ns;
}

void retry_distrust_names(fuse_req_t req)
{
	slot_of(req)->thread = fuse_req_ctx(req)->pid;
	slot_of(req)->distrust_until_ns = now_ns() + RETRY_TIMEOUT_NS;
}

void retry_expect(fuse_req_t req)
{
	slot_of(req)->thread = fuse_req_ctx(req)->pid;
	slot_of(req)->deadline_ns = now_ns() + RETRY_TIMEOUT_NS;
}

static void replace_held(struct slot *slot, struct node *node)
{
	node = atomic_exchange(&slot->held, node);
	if (node)
		node_drop(node);
}

/* The call that was repeated may have been a stat, which no open follows. */
static void drop_expired(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(slots); i++)
		if (slots[i].held && now_ns() >= slots[i].deadline_ns)
			replace_held(&slots[i], NULL);
}

/* Each name of the path costs a round trip, so each gives the retry its full time again. */
static void refresh_if_distrusted(fuse_req_t req, const struct node *parent, const char *name)
{
	struct slot *slot = slot_of(req);
	bool expected, leads_on;

	if (!parent->remote || slot->thread != fuse_req_ctx(req)->pid ||
	    now_ns() >= slot->distrust_until_ns)
		return;
	expected = is_expected(req);
	leads_on = backing_refresh_name(parent->fd, name);
	slot->distrust_until_ns = leads_on ? now_ns() + RETRY_TIMEOUT_NS : 0;
	if (expected)
		retry_expect(req);
}

int retry_lookup(fuse_req_t req, struct node *parent, const char *name, struct backing_stat *stat,
		 struct node **out)
{
	struct file_id id;
	int fd, err;

	drop_expired();
	refresh_if_distrusted(req, parent, name);
	if (!is_expected(req))
		return node_lookup(parent, name, stat, out);
	fd = backing_find(parent->fd, name, &id);
	if (fd == -ENOENT)
		slot_of(req)->deadline_ns = 0;
	if (fd < 0)
		return fd;
	if (id.type != S_IFREG) {
		close(fd);
		return node_lookup(parent, name, stat, out);
	}
	err = node_adopt(parent, name, fd, false, stat, out);
	close(fd);
	if (!err)
		replace_held(slot_of(req), *out);
	return err;
}

struct node *retry_end(fuse_req_t req)
{
	struct slot *slot = slot_of(req);

	if (slot->thread != fuse_req_ctx(req)->pid)
		return NULL;
	slot->deadline_ns = 0;
	return atomic_exchange(&slot->held, NULL);
}

void retry_cancel(fuse_req_t req)
{
	struct node *node = retry_end(req);

	if (node)
		node_drop(node);
	drop_expired();
}
