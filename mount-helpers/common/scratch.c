#include "mount-helpers/common/scratch.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpuio/util/base.h"
#include "gpuio/util/error.h"

static char scratch_path[PATH_MAX];

/* Xorshift, because getrandom(2) is slower than a disk. */
void fill_random(void *data, size_t size)
{
	static uint64_t saved;
	uint64_t state = saved ? saved : now_ns() | 1;

	for (size_t at = 0; at < size; at += sizeof(state)) {
		state ^= state << 13;
		state ^= state >> 7;
		state ^= state << 17;
		memcpy((char *)data + at, &state, sizeof(state));
	}
	saved = state;
}

void scratch_remove(void)
{
	if (scratch_path[0])
		unlink(scratch_path);
	scratch_path[0] = '\0';
}

static void remove_and_die(int number)
{
	unlink(scratch_path);
	signal(number, SIG_DFL);
	raise(number);
}

static void remove_on_signals(void)
{
	static const int fatal[] = { SIGHUP, SIGINT, SIGPIPE, SIGTERM, SIGXFSZ };

	for (size_t i = 0; i < ARRAY_SIZE(fatal); i++)
		if (signal(fatal[i], remove_and_die) == SIG_IGN)
			signal(fatal[i], SIG_IGN);
}

static int write_random(int fd, size_t size)
{
	static char chunk[4 * MIB];

	while (size) {
		ssize_t written;

		fill_random(chunk, sizeof(chunk));
		written = write(fd, chunk, MIN(size, sizeof(chunk)));
		if (written < 0)
			return -1;
		size -= written;
	}
	return fsync(fd);
}

int scratch_create(const char *directory, size_t size, const char **path)
{
	int fd, err = 0;

	snprintf(scratch_path, sizeof(scratch_path), "%s/.gpuiofs-scratch-XXXXXX", directory);
	remove_on_signals();
	fd = mkostemp(scratch_path, O_CLOEXEC);
	if (fd < 0) {
		scratch_path[0] = '\0';
		return fail_errno("cannot make a temporary file in %s", directory);
	}
	if (write_random(fd, size))
		err = fail_errno("cannot write a temporary file of %zu MiB in %s", size / MIB,
				 directory);
	close(fd);
	if (err)
		scratch_remove();
	*path = scratch_path;
	return err;
}
