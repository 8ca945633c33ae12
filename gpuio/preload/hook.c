#include "gpuio/preload/hook.h"

#include <dlfcn.h>
#include <errno.h>

#include "gpuio/device/library.h"
#include "gpuio/preload/next_dlsym.h"
#include "gpuio/util/thread.h"

_Thread_local bool in_hook;

struct hook_scope hook_enter(void)
{
	in_hook = true;
	return (struct hook_scope){ errno, hold_cancellation() };
}

void hook_leave(const struct hook_scope *scope)
{
	restore_cancellation(&scope->cancellation);
	errno = scope->saved_errno;
	in_hook = false;
}

static void *search_libraries(const struct hook *hook, const char *stem)
{
	char path[PATH_MAX];

	for (unsigned i = 0; library_loaded(stem, i, path); i++) {
		void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
		void *found = library ? next_dlsym()(library, hook->name) : NULL;

		if (library)
			dlclose(library);
		if (found && found != hook->replacement)
			return found;
	}
	return NULL;
}

/*
 * Python loads its extensions' libraries with RTLD_LOCAL, where RTLD_NEXT does not look. Some of
 * those define a runtime's functions themselves, as stubs that load it on first use.
 */
static void *find_original(const struct hook *hook)
{
	void *found = next_dlsym()(RTLD_NEXT, hook->name)
			      ?: search_libraries(hook, hook->library) ?: search_libraries(hook, NULL);
	Dl_info where;

	/* The address is kept, so its library must stay. */
	if (found && dladdr(found, &where))
		dlopen(where.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
	/* The program would take a failure of ours for its own. */
	dlerror();
	return found;
}

void *hook_original(struct hook *hook)
{
	void *original = hook->original;

	if (!original)
		hook->original = original = find_original(hook);
	return original;
}

bool same_library(const void *a, const void *b)
{
	Dl_info first, second;

	return dladdr(a, &first) && dladdr(b, &second) && first.dli_fbase == second.dli_fbase;
}
