/*
 * Asks the store for a file's version while another thread opens the file, which saves a round
 * trip. Only for a store of which store_allows_early_check() is true.
 */
#ifndef FS_FETCH_CHECK_H
#define FS_FETCH_CHECK_H

#include "fs/backing.h"
#include "gpuio/util/workqueue.h"

/* Private to check.c. */
struct check {
	struct work work;
	int fd;
	bool answered;
	struct backing_stat stat;
};

/* @check and @fd, which may be an O_PATH descriptor, must last until check_end(). */
void check_begin(struct check *check, int fd);

/*
 * Waits for the store's answer, and sets *@out. False if the request has failed, or if no thread
 * has sent it yet; it is then not sent.
 */
bool check_end(struct check *check, struct backing_stat *out);

#endif
