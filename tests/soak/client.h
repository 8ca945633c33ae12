/* One client of the soak. Any failure ends the process with an error message on stderr. */
#ifndef TESTS_SOAK_CLIENT_H
#define TESTS_SOAK_CLIENT_H

#include <stdatomic.h>

#include "gpuio/device/device.h"
#include "gpuio/util/base.h"
#include "gpuiofs.h"

/* These match run.py. */
#define LARGE_FILES	 4
#define SMALL_FILES	 64
#define EXIT_WRONG_BYTES 3

#define BUFFER_SIZE (4 * MIB)
#define OWN_SIZE    MIB

/* This client's line on the board, a file that run.py and every client map. */
struct score {
	atomic_ulong operations;
	atomic_ulong bytes;
	atomic_ulong daemon_bytes;
	atomic_ulong doomed; /* set by run.py: die in the course of the next transfer */
};

/* A mount, with the file that only this client writes there. */
struct site {
	int mount, backing; /* directories */
	unsigned flags;	    /* for transfers */
	int own_fd, own_backing_fd;
	struct gpuiofs_file *own;
	char shadow[OWN_SIZE]; /* what that file must hold */
};

struct client {
	const char *name;
	struct score *score;
	struct device *device;
	char *buffer;
};

extern struct client client;

/* Does one thing at random, and checks it. */
void operate(struct site *site);

void own_file_create(struct site *site);

_Noreturn void die(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* These return the call's result, unless it failed. */
#define SYSTEM(call)  check_system(call, #call)
#define LIBRARY(call) check_library(call, #call)
long check_system(long result, const char *call);
long check_library(long result, const char *call);

uint64_t random_below(uint64_t limit);
void random_fill(char *data, size_t size);

void buffer_create(void);
void buffer_destroy(void);
void buffer_put(const char *data, size_t size);
void buffer_get(char *data, size_t size);

/* Call these around each transfer. */
void transfer_begin(void);
void transfer_end(void);

#endif
