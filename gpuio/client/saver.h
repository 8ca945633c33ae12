/*
 * A saver is the library's state behind a handle of gpuiofs_save_begin(). save.c has the public
 * calls, and save_queue.c copies the buffers on workers. The bytes go to the engine (save_remote.c)
 * or stay in this process (save_local.c).
 */
#ifndef GPUIO_CLIENT_SAVER_H
#define GPUIO_CLIENT_SAVER_H

#include "gpuio/client/save_spans.h"
#include "gpuio/client/temp_export.h"
#include "gpuio/save/save.h"

/* While one worker prepares a block, the others keep the link busy. */
#define SAVE_WORKERS 4

struct save_worker {
	struct work work;
	struct saver *saver;
	bool busy;
	struct temp_export *on_gpu, *on_host; /* save_remote.c's staging buffers, or NULL */
};

/* None is called with the context's lock held. */
struct saver_ops {
	/* The spans are consecutive and lie in one block. The call may modify them. */
	int (*copy)(struct save_worker *worker, struct save_span *spans, size_t count);
	int (*after)(struct saver *saver, struct saver *earlier);
	int (*after_file)(struct saver *saver, const char *name, uint64_t size,
			  uint64_t timeout_ns);
	int (*commit)(struct saver *saver);
	/* As save_wait(). */
	int (*wait)(struct saver *saver, uint64_t deadline);
	/* Ends the save unless it is committed, and so any copy that waits for memory. */
	void (*abandon)(struct saver *saver);
	/* Ends a save that is committed. */
	int (*revoke)(struct saver *saver);
	/* Optional. After the commit, frees what only copies need. */
	void (*put_staging)(struct saver *saver);
	void (*close)(struct saver *saver);
};

enum commit_state {
	COMMIT_NONE,
	COMMIT_WANTED,
	COMMIT_RUNNING,
	COMMIT_DONE,
};

struct saver {
	/* Constant once it has begun. */
	const struct saver_ops *ops;
	struct file directory;
	struct private_fd directory_fd;
	char name[NAME_MAX + 1];
	struct workqueue *queue;
	uint64_t size;
	unsigned flags; /* of gpuiofs_save_begin() */
	bool in_place;
	uint64_t reasons; /* why it is local */
	struct save *local;
	struct connection *connection;
	uint64_t id;

	_Atomic uint64_t series;
	atomic_bool gpu_staging_refused;

	/* Under the context's lock. */
	uintptr_t handle;
	struct addition *additions; /* those still to be copied, in order */
	uint64_t added, claimed, copied;
	bool block_open; /* a worker is on the block in which @claimed lies */
	bool abandoned;
	enum commit_state commit;
	uint64_t commit_number; /* orders the commits that were asked for */
	struct failure failure;
	struct save_worker workers[SAVE_WORKERS];
	UT_hash_handle hh;
};

/* With the context's lock. */
static inline bool saver_is_idle(const struct saver *saver)
{
	for (int i = 0; i < SAVE_WORKERS; i++)
		if (saver->workers[i].busy)
			return false;
	return true;
}

/* Each sets saver->ops on success. On failure, *@try_local says whether a local save might work. */
int save_remote_begin(struct saver *saver, bool *try_local);
int save_local_begin(struct saver *saver);

#endif
