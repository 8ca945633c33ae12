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
	X(execveat, int, const char *, char *const *, char *const *, int) \
	X(fexecve, int, char *const *, char *const *)
/* clang-format on */

LIBC_HOOKS(DECLARE)

/* Programs call these in signal handlers and after vfork(), where dlsym() is not safe. */
__attribute__((constructor)) static void resolve_all(void)
{
	LIBC_HOOKS(RESOLVE)
}

#define LOCKING(call)                                           \
	({                                                      \
		pthread_rwlock_t *gate_ = posix_lock_begin(fd); \
		int result_ = (call);                           \
		posix_lock_end(gate_);                          \
		result_;                                        \
	})

/* The C library too takes any third argument as a pointer. */
int hooked_fcntl(int fd, int command, ...)
{
	va_list arguments;
	void *argument;

	va_start(arguments, command);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	if (command == F_SETLEASE && (int)(intptr_t)argument == F_WRLCK)
		source_note_write_lease();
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

#define EXEC(name, ...)                                         \
	({                                                      \
		int result_;                                    \
		source_inherit_locked(true);                    \
		result_ = ORIGINAL(hooked_##name)(__VA_ARGS__); \
		source_inherit_locked(false);                   \
		result_;                                        \
	})

int hooked_execve(const char *path, char *const *argv, char *const *envp)
{
	return EXEC(execve, path, argv, envp);
}

int hooked_execvpe(const char *file, char *const *argv, char *const *envp)
{
	return EXEC(execvpe, file, argv, envp);
}

int hooked_execv(const char *path, char *const *argv)
{
	return EXEC(execv, path, argv);
}

int hooked_execvp(const char *file, char *const *argv)
{
	return EXEC(execvp, file, argv);
}

int hooked_fexecve(int fd, char *const *argv, char *const *envp)
{
	return EXEC(fexecve, fd, argv, envp);
}

int hooked_execveat(int fd, const char *path, char *const *argv, char *const *envp, int flags)
{
	return EXEC(execveat, fd, path, argv, envp, flags);
}

/* The arguments of execl() and its relatives cannot be passed on, so they become an array. */
static int exec_list(__typeof__(execve) *exec, bool has_envp, const char *file, const char *first,
		     va_list arguments)
{
	size_t count = 1;
	va_list rest;

	va_copy(rest, arguments);
	for (const char *next = first; next; next = va_arg(rest, const char *))
		count++;
	va_end(rest);

	char *argv[count];

	argv[0] = (char *)first;
	for (size_t i = 1; i < count; i++)
		argv[i] = va_arg(arguments, char *);
	return exec(file, argv, has_envp ? va_arg(arguments, char **) : environ);
}

#define DEFINE_EXECL(name, exec, has_envp)                                        \
	int hooked_##name(const char *file, const char *arg, ...) __asm__(#name); \
	int hooked_##name(const char *file, const char *arg, ...)                 \
	{                                                                         \
		va_list arguments;                                                \
		int result;                                                       \
                                                                                  \
		va_start(arguments, arg);                                         \
		result = exec_list(exec, has_envp, file, arg, arguments);         \
		va_end(arguments);                                                \
		return result;                                                    \
	}

DEFINE_EXECL(execl, hooked_execve, false)
DEFINE_EXECL(execle, hooked_execve, true)
DEFINE_EXECL(execlp, hooked_execvpe, false)
