#include "gpuio/client/shm.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "gpuio/util/ram.h"

/* Smaller requests are not worth reading the machine's limits for. */
#define MIN_CHECKED (256 * MIB)

/* The kernel would grant these, and answer their use with a fatal signal. */
static int check_size(size_t size)
{
	struct rlimit limit;

	if (size >= MIN_CHECKED && size > ram_measure().total)
		return fail(-ENOMEM, "%zu bytes are more than the memory this process may use",
			    size);
	if (!getrlimit(RLIMIT_FSIZE, &limit) && size > limit.rlim_cur)
		return fail(-ENOMEM,
			    "shared memory counts as a file, and %zu bytes pass the file size "
			    "limit; raise it with `ulimit -f`",
			    size);
	return 0;
}

int shm_create(size_t size, struct shm *out)
{
	int err = check_size(size), fd;
	char *base;

	if (err)
		return err;
	fd = memfd_create("gpuiofs", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (fd < 0)
		return fail_errno("cannot make shared memory");
	if (ftruncate(fd, size) || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW)) {
		err = fail_errno("cannot make %zu bytes of shared memory", size);
		goto close_fd;
	}
	/* Faulted in here, so that the pages are charged to this process and not to the engine. */
	base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
	if (base == MAP_FAILED) {
		err = fail_errno("cannot map %zu bytes of shared memory", size);
		goto close_fd;
	}
	madvise(base, size, MADV_DONTFORK);
	out->base = base;
	out->size = size;
	private_fd_init(&out->memfd, fd);
	return 0;

close_fd:
	close(fd);
	return err;
}

void shm_destroy(struct shm *shm)
{
	munmap(shm->base, shm->size);
	private_fd_close(&shm->memfd);
}

void shm_describe(const struct shm *shm, struct gpuiofs_ioc_register *out)
{
	out->memory = GPUIOFS_MEMORY_MEMFD;
	out->size = shm->size;
	out->piece_count = 1;
	out->pieces[0] = (struct gpuiofs_ioc_piece){ .size = shm->size, .fd = shm->memfd.fd };
}
