/* This process's files in /proc, each opened on first use and kept. */
#ifndef GPUIO_PRELOAD_PROCFS_H
#define GPUIO_PRELOAD_PROCFS_H

enum procfs_file {
	PROCFS_MAPS,
	PROCFS_PAGEMAP,
	PROCFS_FILES,
};

/* A descriptor that is still that file's, or -errno. */
int procfs_get(enum procfs_file file);

/* Without a system call: the last such descriptor, which the program may have closed, or -1. */
int procfs_peek(enum procfs_file file);

void procfs_after_fork(void);

#endif
