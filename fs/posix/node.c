/* Looks nodes up, and detaches them from names and versions that are no longer theirs. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>

#include "fs/posix/node_table.h"

/*
 * A FUSE store may answer a lookup with a new inode that has the old one's number, and never update
 * the old one again. If the file has changed, the node that has the old inode open is split off.
 * Returns whether it was.
 */
static bool split_if_superseded(const struct backing_stat *found)
{
	struct backing_stat own;
	struct node *node;
	bool split;

	if (!found->remote || found->id.type != S_IFREG)
		return false;
	table_lock();
	node = table_find(&found->id);
	if (node && node->opens && !node->writers)
		table_hold_open(node);
	else
		node = NULL;
	table_unlock();
	if (!node)
		return false;
	split = backing_is_detached(node->fd) && !backing_stat(node->fd, "", &own) &&
		own.stamp != found->stamp && node_split(node);
	node_drop(node);
	return split;
}

int node_lookup(struct node *parent, const char *name, struct backing_stat *stat, struct node **out)
{
	uint64_t before = table_moves();
	int err = backing_stat(parent->fd, name, stat), stale = -1;
	struct node *node;

	if (err)
		return err;
	split_if_superseded(stat);
	table_lock();
	node = table_enter(stat);
	/* If a rename has overtaken this lookup, the name found here is out of date. */
	if (node && node->moved <= before) {
		name_add(node, parent, name, name_limit(node, stat->st.st_nlink));
		stale = table_take_stale_fd(node);
	}
	table_unlock_and_close(stale);
	*out = node;
	return node ? 0 : -ENOMEM;
}

int node_adopt(struct node *parent, const char *name, int fd, bool created,
	       struct backing_stat *stat, struct node **out)
{
	int err = backing_stat(fd, "", stat);
	struct node *node;

	if (err)
		return err;
	fd = backing_reopen(fd, O_PATH);
	if (fd < 0)
		return fd;
	table_lock();
	if (created && (node = table_find(&stat->id)))
		table_unlist(node);
	node = table_enter(stat);
	if (node) {
		if (name)
			name_add(node, parent, name, name_limit(node, stat->st.st_nlink));
		fd = table_hold_with(node, fd);
	}
	table_unlock_and_close(fd);
	*out = node;
	return node ? 0 : -ENOMEM;
}

int node_check_current(struct node *node)
{
	struct backing_stat found;
	struct node *parent = NULL;
	char name[PATH_MAX];
	bool split = false;

	if (!node->remote || !node->opens || !backing_is_detached(node->fd))
		return 0;
	table_lock();
	if (node->names && !node->unlisted) {
		snprintf(name, sizeof(name), "%s", node->names->text);
		parent = node->names->parent;
		parent->refs++;
	}
	table_unlock();
	if (!parent)
		return 0;
	if (node_hold(parent) >= 0) {
		split = !backing_stat(parent->fd, name, &found) && split_if_superseded(&found);
		node_drop(parent);
	}
	table_lock();
	table_unref(parent, 1);
	table_unlock();
	return split ? -ESTALE : 0;
}

bool node_is_shared(struct node *node)
{
	bool shared;

	table_lock();
	shared = node->holds > 1;
	table_unlock();
	return shared;
}

void node_discard(struct node *node, const struct stat *st)
{
	struct stat *copy = malloc(sizeof(*copy));

	if (!copy)
		return;
	*copy = *st;
	node_orphan(node);
	table_lock();
	if (!node->last_stat) {
		/* The next file may get its inode number, and even its time of birth. */
		table_unlist(node);
		copy = atomic_exchange(&node->last_stat, copy);
	}
	table_unlock();
	free(copy);
}

bool node_split(struct node *node)
{
	bool split;

	table_lock();
	split = table_unlist(node);
	table_unlock();
	return split;
}

bool node_is_unlisted(const struct node *node)
{
	bool unlisted;

	table_lock();
	unlisted = node->unlisted;
	table_unlock();
	return unlisted;
}

void node_count_listing(struct node *node)
{
	table_lock();
	if (node->names)
		node->names->parent->listed_children++;
	table_unlock();
}

bool node_orphan(struct node *node)
{
	struct name *names;
	bool named;

	table_lock();
	names = node->names;
	named = names != NULL;
	node->names = NULL;
	names_free(names);
	table_unlock();
	return named;
}
