#include "gpuio/preload/posix_lock.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

/* Shared while the program takes a lock; exclusive from our test for locks to our close(). */
static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;

static void after_fork(void)
{
	pthread_rwlock_init(&gate, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, after_fork);
}

bool posix_lock_begin(void)
{
	return !pthread_rwlock_rdlock(&gate);
}

void posix_lock_end(void)
{
	pthread_rwlock_unlock(&gate);
}

/* F_GETLK would leave out this process's own. */
bool posix_lock_exists(int fd)
{
	struct flock lock = { .l_type = F_WRLCK };

	return !fcntl(fd, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK;
}

bool posix_lock_safe_close(int fd)
{
	bool safe;

	if (pthread_rwlock_trywrlock(&gate))
		return false;
	safe = !posix_lock_exists(fd);
	if (safe)
		close(fd);
	pthread_rwlock_unlock(&gate);
	return safe;
}
