/*
 * Files of the backing directory. A name is always one component, and a symbolic link is never
 * followed. Functions return a descriptor or 0, or -errno.
 */
#ifndef FS_BACKING_H
#define FS_BACKING_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "gpuio/util/descriptor.h"

#define DEFAULT_ACL "system.posix_acl_default"

/* Identifies a file, even after its inode number is reused. It is a hash key, so has no padding. */
struct file_id {
	uint64_t ino;
	uint64_t birth_ns; /* 0 if the filesystem's birth times are not stable */
	uint64_t device;
	uint32_t mount;
	uint32_t type; /* S_IFMT bits */
};

struct backing_stat {
	struct file_id id;
	struct stat st; /* as the mount shows it */
	uint64_t stamp; /* differs after a change of size or times */
	bool remote;	/* a server may change the file, and checks permissions itself */
	bool nested;	/* on a mount inside the backing directory */
};

/* Call before mounting. Returns an O_PATH descriptor of @backing, or sets error_text(). */
int backing_start(const char *backing, const char *mountpoint);

/* Call after mounting, with the mount's device: the daemon must never enter its own mount. */
void backing_avoid(dev_t device);
dev_t backing_own_device(void);

/* The device of the filesystem that @path leads to, or 0. Sends that filesystem no request. */
dev_t backing_device_at(const char *path);

/* Examines @name in the directory @fd. If @name is "", examines the file @fd itself. */
int backing_stat(int fd, const char *name, struct backing_stat *out);

/* Examines the file @fd, and asks its server rather than trust cached attributes. */
int backing_stat_fresh(int fd, struct backing_stat *out);

/*
 * Makes a remote store's mount look @name up again, if the file that it has cached for that name is
 * gone. Returns whether a path may go on from there: @name is a directory or a symbolic link.
 */
bool backing_refresh_name(int directory, const char *name);

/* The absolute path by which @fd was opened. */
int backing_path(int fd, char path[PATH_MAX]);

/* Whether @fd has lost its name: it was deleted, or a remote store replaced its directory entry. */
bool backing_is_detached(int fd);

/* Returns an O_PATH descriptor of @name in @directory, and sets *@id to that file's. */
int backing_find(int directory, const char *name, struct file_id *id);

/* Opens the file behind @fd again, even if it has been renamed or deleted. */
int backing_reopen(int fd, int flags);

/* The inode number to show for @ino of @device. One mount must not show a number twice. */
uint64_t backing_ino(uint64_t device, uint64_t ino);

/* The mode with which to create a file in @directory. A default ACL takes the place of @umask. */
mode_t backing_creation_mode(int directory, mode_t mode, mode_t umask);

/* The statfs(2) type of @fd's filesystem, or 0. */
unsigned long backing_type(int fd);

#endif
