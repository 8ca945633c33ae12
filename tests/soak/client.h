/* One client of the soak. Any failure ends the process with an error message on stderr. */
#ifndef TESTS_SOAK_CLIENT_H
#define TESTS_SOAK_CLIENT_H

#include <stdatomic.h>

#include "gpuio/device/device.h"
#include "gpuio/util/base.h"
#include "gpuiofs.h"

/* These match clients.py. */
#define MOUNTS		 3
#define LARGE_FILES	 4
#define SMALL_FILES	 64
#define EXIT_WRONG_BYTES 3

enum kill_point {
	KILL_NEVER,
	KILL_IN_TRANSFER, /* die in the course of the next transfer or save */
	KILL_AFTER_COMMIT,
};

#define BUFFER_SIZE   (4 * MIB)
#define OWN_SIZE      MIB
#define MAX_FILE_SIZE (16 * MIB) /* of a large or a changing file */
#define NAME_SIZE     32

/* The last version of a client's saved file to have reached each stage. */
struct save_progress {
	atomic_ulong begun, committed, durable;
};

/* A client's line on the board, a file that run.py and every client map. */
struct score {
	atomic_ulong operations;
	atomic_ulong bytes;
	atomic_ulong daemon_bytes;
	atomic_ulong orphan_saves; /* that were finished after their process had died */
	atomic_ulong changes;
	atomic_ulong kill_point; /* set by run.py */
	struct save_progress saves[MOUNTS];
};

/* A mount, with the file that only this client writes there. */
struct site {
	unsigned index;
	int mount, backing; /* directories */
	bool stormy;	    /* its engine is killed */
	unsigned flags;	    /* for transfers */
	int own_fd, own_backing_fd;
	struct gpuiofs_file *own;
	char shadow[OWN_SIZE]; /* what that file must hold */
};

struct client {
	unsigned index, count;
	struct score *board, *score;
	bool hooked; /* it runs under `gpuiofs run` */
	struct device *device;
	struct device_stream *stream;
	char *buffer;
};

extern struct client client;

/* operations.c. Does one thing at random, and checks it. */
void operate(struct site *site);
void own_file_create(struct site *site);
void name_large_file(char name[NAME_SIZE]);

/* saves.c. The first checks what the client's last process has left. */
void saves_recover(struct site *site);
void save_own(struct site *site);
void read_saved(struct site *site);

/* changes.c. The client's changing file must be created before any other call. */
void changing_file_create(struct site *site);
void name_changing_file(char name[NAME_SIZE]);
void change_in_place(int directory);
void read_changing(struct site *site);

/* loads.c */
void load_mapped(struct site *site);

_Noreturn void die(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* These return the call's result, unless it failed. */
#define SYSTEM(call)  check_system(call, #call)
#define LIBRARY(call) check_library(call, #call)
long check_system(long result, const char *call);
long check_library(long result, const char *call);
void check_device(int err);

uint64_t random_below(uint64_t limit);
void random_fill(char *data, size_t size);
/* The same @seed gives the same bytes. */
void seeded_fill(char *data, size_t size, uint64_t seed);

void copy_now(enum copy_direction direction, void *dst, const void *src, size_t size);

void buffer_create(void);
void buffer_destroy(void);
void buffer_put(const char *data, size_t size);
void buffer_get(char *data, size_t size);

/* Call these around each transfer. */
void transfer_begin(void);
void transfer_end(void);

#endif
