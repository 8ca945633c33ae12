/* The hooks on the C library, which keep our descriptors from costing the program its locks. */
#include <fcntl.h>
#include <stdarg.h>
#include <unistd.h>

#include "gpuio/preload/hook.h"
#include "gpuio/preload/posix_lock.h"
#include "gpuio/preload/source.h"

/* The headers rename some of these, so each gets its symbol from a label. */
#define DECLARE(name, ...)                             \
	int hooked_##name(__VA_ARGS__) __asm__(#name); \
	static struct hook hooked_##name##_hook = { #name, "libc", hooked_##name, NULL };
#define RESOLVE(name, ...) hook_original(&hooked_##name##_hook);

/* clang-format off */
#define LIBC_HOOKS(X) \
	X(fcntl, int, int, ...) \
	X(lockf, int, int, off_t) \
	X(execv, const char *, char *const *) \
	X(execvp, const char *, char *const *) \
	X(execve, const char *, char *const *, char *const *) \
	X(execvpe, const char *, char *const *, char *const *) \
	X(fexecve, int, char *const *, char *const *)
/* clang-format on */

LIBC_HOOKS(DECLARE)

/* Programs call these in signal handlers and after vfork(), where dlsym() is not safe. */
__attribute__((constructor)) static void resolve_all(void)
{
	LIBC_HOOKS(RESOLVE)
}

#define LOCKING(call)                             \
	({                                        \
		bool begun_ = posix_lock_begin(); \
		int result_ = (call);             \
		if (begun_)                       \
			posix_lock_end();         \
		result_;                          \
	})

/* The C library too takes any third argument as a pointer. */
int hooked_fcntl(int fd, int command, ...)
{
	va_list arguments;
	void *argument;

	va_start(arguments, command);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	if (command == F_SETLK || command == F_SETLKW)
		return LOCKING(ORIGINAL(hooked_fcntl)(fd, command, argument));
	return ORIGINAL(hooked_fcntl)(fd, command, argument);
}

int hooked_lockf(int fd, int command, off_t size)
{
	return LOCKING(ORIGINAL(hooked_lockf)(fd, command, size));
}

_Static_assert(sizeof(long) == sizeof(off_t), "the large-file forms are the same functions");
int hooked_fcntl64(int fd, int command, ...) __asm__("fcntl64") __attribute__((alias("fcntl")));
int hooked_lockf64(int fd, int command, off_t size) __asm__("lockf64")
	__attribute__((alias("lockf")));

int hooked_execv(const char *path, char *const *argv)
{
	source_before_exec();
	return ORIGINAL(hooked_execv)(path, argv);
}

int hooked_execvp(const char *file, char *const *argv)
{
	source_before_exec();
	return ORIGINAL(hooked_execvp)(file, argv);
}

int hooked_execve(const char *path, char *const *argv, char *const *envp)
{
	source_before_exec();
	return ORIGINAL(hooked_execve)(path, argv, envp);
}

int hooked_execvpe(const char *file, char *const *argv, char *const *envp)
{
	source_before_exec();
	return ORIGINAL(hooked_execvpe)(file, argv, envp);
}

int hooked_fexecve(int fd, char *const *argv, char *const *envp)
{
	source_before_exec();
	return ORIGINAL(hooked_fexecve)(fd, argv, envp);
}
