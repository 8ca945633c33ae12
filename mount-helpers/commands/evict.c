/* gpuiofs evict: makes the engines, and the page cache, let go of files. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "mount-helpers/commands/commands.h"
#include "mount-helpers/common/cli.h"
#include "mount-helpers/common/daemon.h"
#include "mount-helpers/common/output.h"
#include "mount-helpers/common/walk.h"

static const char help[] =
	"usage: gpuiofs evict PATH... [--keep-pages]\n"
	"\n"
	"Makes the engines let go of the files at and beneath each PATH, and drops their clean\n"
	"pages from the page cache. Root reaches every user's engine, others their own. Use it\n"
	"to free memory, or after changing a file in a way that left its size and ctime alone.\n"
	"\n"
	"  --keep-pages  leave the page cache as it is\n"
	"\n"
	"example: gpuiofs evict /mnt/data/llama\n";

static int evict_file(const char *path, unsigned flags)
{
	struct gpuiofs_ioc_hello hello;
	int err, fd = daemon_open(path, &hello);

	if (fd < 0)
		return fd;
	err = daemon_evict(fd, path, flags);
	close(fd);
	return err;
}

int evict_main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "keep-pages", no_argument, NULL, 'k' },
		OPTIONS_END,
	};
	static const struct syntax syntax = { help, options, ":h" };
	unsigned flags = GPUIOFS_IOC_EVICT_PAGES;
	struct walk walk = { 0 };
	size_t evicted = 0;
	bool complete;

	while (next_option(argc, argv, &syntax) != -1)
		flags = 0;
	if (optind == argc)
		usage_error("name a file or directory to evict");
	walk_mounted_paths(&walk, argv + optind, argc - optind);
	for (size_t i = 0; i < walk.count; i++) {
		if (evict_file(walk.files[i].path, flags))
			command_failed();
		else
			evicted++;
	}
	complete = !walk.problems && evicted == walk.count;
	if (evicted || complete)
		printf("Evicted %zu file%s\n", evicted, plural(evicted));
	walk_free(&walk);
	return complete ? EXIT_SUCCESS : EXIT_FAILURE;
}
