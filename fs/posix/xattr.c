/* Extended attributes, which include access control lists. */
#include <linux/limits.h>
#include <string.h>
#include <sys/xattr.h>

#include "fs/posix/caller.h"
#include "fs/posix/operations.h"

#define ACCESS_ACL "system.posix_acl_access"
#define TRUSTED	   "trusted."

/* A @size of 0 asks only for the length. */
static void reply_value(fuse_req_t req, const char *value, ssize_t length, size_t size)
{
	if (length < 0)
		reply_result(req, length);
	else if (!size)
		fuse_reply_xattr(req, length);
	else if ((size_t)length > size)
		fuse_reply_err(req, ERANGE);
	else
		fuse_reply_buf(req, value, length);
}

void fs_getxattr(fuse_req_t req, fuse_ino_t ino, const char *name, size_t size)
{
	ssize_t result = node_hold(node_of(ino));
	char value[XATTR_SIZE_MAX];

	if (result >= 0) {
		result = checked(getxattr(FD_PATH(result), name, value, MIN(size, sizeof(value))));
		node_drop(node_of(ino));
	}
	if (result == -ESTALE && !strcmp(name, ACCESS_ACL))
		retry_expect(req);
	/* The kernel would fail every permission check on a filesystem without ACLs. */
	if (result == -EOPNOTSUPP && (!strcmp(name, ACCESS_ACL) || !strcmp(name, DEFAULT_ACL)))
		result = -ENODATA;
	reply_value(req, value, result, size);
}

static size_t hide_trusted(char *names, size_t length)
{
	size_t kept = 0, size;

	for (size_t at = 0; at < length; at += size) {
		size = MIN(strnlen(names + at, length - at) + 1, length - at);
		if (size > strlen(TRUSTED) && !strncmp(names + at, TRUSTED, strlen(TRUSTED)))
			continue;
		memmove(names + kept, names + at, size);
		kept += size;
	}
	return kept;
}

void fs_listxattr(fuse_req_t req, fuse_ino_t ino, size_t size)
{
	ssize_t result = node_hold(node_of(ino));
	char names[XATTR_LIST_MAX];

	if (result >= 0) {
		result = checked(listxattr(FD_PATH(result), names, sizeof(names)));
		node_drop(node_of(ino));
	}
	if (result > 0 && fuse_req_ctx(req)->uid)
		result = hide_trusted(names, result);
	reply_value(req, names, result, size);
}

/*
 * Removes the attribute if @value is NULL. The kernel leaves the system namespace to the
 * filesystem: who may change an NFSv4 ACL, and whether a new ACL clears the setgid bit. So that is
 * done as the caller.
 */
static int change(fuse_req_t req, struct node *node, const char *name, const char *value,
		  size_t size, int flags)
{
	int fd = node_hold(node), err;

	if (fd < 0)
		return fd;
	if (!strncmp(name, "system.", strlen("system.")))
		caller_become(req, true);
	else
		caller_become_writer(req, node->remote);
	err = checked(value ? setxattr(FD_PATH(fd), name, value, size, flags)
			    : removexattr(FD_PATH(fd), name));
	caller_leave();
	node_drop(node);
	return err;
}

void fs_setxattr(fuse_req_t req, fuse_ino_t ino, const char *name, const char *value, size_t size,
		 int flags)
{
	reply_result(req, change(req, node_of(ino), name, value, size, flags));
}

void fs_removexattr(fuse_req_t req, fuse_ino_t ino, const char *name)
{
	reply_result(req, change(req, node_of(ino), name, NULL, 0, 0));
}
