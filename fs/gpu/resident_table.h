/*
 * Each user's struct gpuiofs_resident_table. The engine writes it, but the daemon owns it, since
 * clients keep it and views last beyond the engine's death. These functions take a lock of their
 * own, which is a leaf.
 */
#ifndef FS_GPU_RESIDENT_TABLE_H
#define FS_GPU_RESIDENT_TABLE_H

#include <stdint.h>
#include <sys/types.h>

/* A new read-only descriptor for a client, or -errno. The table lasts while that is open. */
int resident_table_open(uid_t uid);

/* The same for an engine to write. The table is emptied now, and when its last engine detaches. */
int resident_table_attach(uid_t uid);

/* Closes @fd, and so ends the locks of the engine, which shares that open file. */
void resident_table_detach(uid_t uid, int fd);

/* The GPU memory that views hold and no engine keeps, of all users. Call it without gpu.lock. */
uint64_t resident_table_view_bytes(void);

#endif
