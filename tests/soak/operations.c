/*
 * Transfers and POSIX calls, and the mix of all that a client does. The truth is the backing
 * directory for the files that all read, and the shadow for the one that the client writes.
 */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/soak/ranges.h"

void name_large_file(char name[NAME_SIZE])
{
	snprintf(name, NAME_SIZE, "large/%d", (int)random_below(LARGE_FILES));
}

static void read_large(struct site *site)
{
	struct gpuiofs_file *file;
	char name[NAME_SIZE];
	int fd, truth;

	name_large_file(name);
	fd = SYSTEM(openat(site->mount, name, random_below(8) ? O_RDONLY : O_RDONLY | O_DIRECT));
	truth = SYSTEM(openat(site->backing, name, O_RDONLY));
	LIBRARY(gpuiofs_file_register(fd, site->flags, &file));
	read_ranges(file, truth, random_below(2) ? 1 : random_range_count());
	if (!random_below(128))
		LIBRARY(gpuiofs_evict(file, GPUIOFS_EVICT_PAGES | GPUIOFS_EVICT_DISK));
	LIBRARY(gpuiofs_file_unregister(file));
	SYSTEM(close(truth));
	SYSTEM(close(fd));
}

static void read_small_files(struct site *site)
{
	struct gpuiofs_named files[MAX_RANGES];
	char names[MAX_RANGES][NAME_SIZE];
	struct plan plan;

	begin_reading(&plan, random_range_count());
	for (size_t i = 0; i < plan.count; i++) {
		const struct gpuiofs_range *range = &plan.ranges[i];
		int truth;

		snprintf(names[i], NAME_SIZE, "small/%d", (int)random_below(SMALL_FILES));
		truth = SYSTEM(openat(site->backing, names[i], O_RDONLY));
		choose_offset(&plan, i, truth);
		SYSTEM(close(truth));
		files[i] = (struct gpuiofs_named){ names[i], range->ptr, range->size,
						   .offset = range->offset };
	}
	transfer_begin();
	LIBRARY(gpuiofs_read_files(site->mount, files, plan.count, site->flags));
	transfer_end();
	for (size_t i = 0; i < plan.count; i++)
		plan.ranges[i].result = files[i].result;
	check_buffer(&plan, "read_files");
}

static void check_own_file(const struct site *site, int fd, const char *what)
{
	compare_length(SYSTEM(pread(fd, actual, OWN_SIZE + 1, 0)), OWN_SIZE, what);
	compare(actual, site->shadow, OWN_SIZE, what);
}

static void write_own(struct site *site)
{
	struct plan plan;
	size_t shift;

	make_plan(&plan, random_below(2) ? 1 : random_range_count(), OWN_SIZE);
	shift = random_below(OWN_SIZE - plan.span + 1);
	random_fill(image, plan.span);
	buffer_put(image, plan.span);
	for (size_t i = 0; i < plan.count; i++) {
		struct gpuiofs_range *range = &plan.ranges[i];

		range->offset = shift + (in_image(range) - image);
		memcpy(site->shadow + range->offset, in_image(range), range->size);
		plan.expected[i] = range->size;
	}
	move(site->own, &plan, true);
	check_buffer(&plan, "the source of a write");
	check_own_file(site, site->own_fd, "pread after a write");
	check_own_file(site, site->own_backing_fd, "the backing file after a write");
}

static void read_after_pwrite(struct site *site)
{
	size_t size = 1 + random_below(64 * KIB), offset = random_below(OWN_SIZE - size + 1);

	random_fill(site->shadow + offset, size);
	compare_length(SYSTEM(pwrite(site->own_fd, site->shadow + offset, size, offset)), size,
		       "pwrite");
	check_own_file(site, site->own_backing_fd, "the backing file after pwrite");
	read_ranges(site->own, site->own_backing_fd, 1);
}

static void map_large(struct site *site)
{
	size_t size = 1 + random_below(256 * KIB);
	char name[NAME_SIZE], *view;
	int fd, truth;
	off_t offset;

	name_large_file(name);
	fd = SYSTEM(openat(site->mount, name, O_RDONLY));
	truth = SYSTEM(openat(site->backing, name, O_RDONLY));
	compare_length(size_of(fd), size_of(truth), "fstat");
	offset = align_down(random_below(size_of(truth) - size), 64 * KIB);
	SYSTEM(pread(truth, image, size, offset));
	view = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, offset);
	SYSTEM(view == MAP_FAILED ? -1 : 0);
	compare(view, image, size, "mmap");
	SYSTEM(munmap(view, size));
	SYSTEM(close(truth));
	SYSTEM(close(fd));
}

/* As a checkpoint is saved: under another name, which then replaces the file. */
void own_file_create(struct site *site)
{
	char draft[NAME_SIZE], name[NAME_SIZE];

	snprintf(draft, sizeof(draft), "own/%u.draft", client.index);
	snprintf(name, sizeof(name), "own/%u", client.index);
	site->own_fd = SYSTEM(openat(site->mount, draft, O_RDWR | O_CREAT | O_TRUNC, 0600));
	memset(site->shadow, 0, OWN_SIZE);
	SYSTEM(ftruncate(site->own_fd, OWN_SIZE));
	SYSTEM(lockf(site->own_fd, F_LOCK, 0));
	SYSTEM(renameat(site->mount, draft, site->mount, name));
	site->own_backing_fd = SYSTEM(openat(site->backing, name, O_RDONLY));
	LIBRARY(gpuiofs_file_register(site->own_fd, site->flags, &site->own));
}

static void replace_own(struct site *site)
{
	check_own_file(site, site->own_fd, "pread before closing");
	LIBRARY(gpuiofs_file_unregister(site->own));
	SYSTEM(close(site->own_backing_fd));
	SYSTEM(close(site->own_fd));
	own_file_create(site);
}

static void replace_buffer(UNUSED struct site *site)
{
	buffer_destroy();
	buffer_create();
}

void operate(struct site *site)
{
	static void (*const mix[])(struct site *) = {
		read_large,	  read_large, read_large,    read_large,	read_large,
		read_large,	  write_own,  write_own,     write_own,		read_small_files,
		read_small_files, map_large,  replace_own,   read_after_pwrite, replace_buffer,
		save_own,	  read_saved, read_changing, read_changing,	load_mapped,
	};

	mix[random_below(ARRAY_SIZE(mix))](site);
}
