/*
 * Each client has a file on each mount that it mostly reads, so that the caches take it in, and
 * sometimes changes. Its size stays the same. The next open must give the backing file's bytes.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/soak/ranges.h"

/* The hooks read ahead only once they have copied 4 MiB of a file, and 8 MiB are left. */
static size_t file_size(void)
{
	return client.hooked ? MAX_FILE_SIZE : MIB / 2;
}

void name_changing_file(char name[NAME_SIZE])
{
	snprintf(name, NAME_SIZE, "changing/%u", client.index);
}

static void replace(int directory)
{
	char draft[NAME_SIZE], name[NAME_SIZE];
	int fd;

	snprintf(draft, sizeof(draft), "changing/%u.draft", client.index);
	name_changing_file(name);
	fd = SYSTEM(openat(directory, draft, O_WRONLY | O_CREAT | O_TRUNC, 0600));
	for (size_t left = file_size(); left;) {
		size_t size = MIN(left, BUFFER_SIZE);

		random_fill(actual, size);
		left -= SYSTEM(write(fd, actual, size));
	}
	SYSTEM(close(fd));
	SYSTEM(renameat(directory, draft, directory, name));
}

void changing_file_create(struct site *site)
{
	char name[NAME_SIZE];

	name_changing_file(name);
	if (faccessat(site->backing, name, F_OK, 0))
		replace(site->mount);
}

/* Changes a few bytes in every 64 KiB, so that most reads meet some. */
void change_in_place(int directory)
{
	char name[NAME_SIZE], bytes[8], *view;
	bool mapped = random_below(2);
	int fd;

	name_changing_file(name);
	fd = SYSTEM(openat(directory, name, O_RDWR));
	view = mmap(NULL, file_size(), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	SYSTEM(view == MAP_FAILED ? -1 : 0);
	for (size_t at = random_below(32 * KIB); at < file_size(); at += 64 * KIB) {
		random_fill(mapped ? view + at : bytes, sizeof(bytes));
		if (!mapped)
			SYSTEM(pwrite(fd, bytes, sizeof(bytes), at));
	}
	SYSTEM(munmap(view, file_size()));
	SYSTEM(close(fd));
	client.score->changes++;
}

/* This also has the disk cache copy it. */
static void read_whole(int fd, int truth)
{
	for (size_t at = 0; at < file_size(); at += BUFFER_SIZE) {
		ssize_t size = SYSTEM(pread(truth, image, BUFFER_SIZE, at));

		compare_length(SYSTEM(pread(fd, actual, BUFFER_SIZE, at)), size, "a changing file");
		compare(actual, image, size, "a changing file");
	}
}

static void read_again(const struct site *site)
{
	struct gpuiofs_file *file;
	char name[NAME_SIZE];
	int fd, truth;

	name_changing_file(name);
	fd = SYSTEM(openat(site->mount, name, O_RDONLY));
	truth = SYSTEM(openat(site->backing, name, O_RDONLY));
	LIBRARY(gpuiofs_file_register(fd, site->flags, &file));
	read_ranges(file, truth, 1);
	read_ranges(file, truth, random_below(2) ? 1 : random_range_count());
	read_whole(fd, truth);
	LIBRARY(gpuiofs_file_unregister(file));
	SYSTEM(close(truth));
	SYSTEM(close(fd));
}

/* A file is not replaced behind the mount, since the kernel trusts a name for cache_time. */
void read_changing(struct site *site)
{
	read_again(site);
	if (random_below(4))
		return;
	if (random_below(4))
		change_in_place(random_below(2) ? site->mount : site->backing);
	else
		replace(site->mount);
	read_again(site);
}
