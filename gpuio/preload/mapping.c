#include "gpuio/preload/mapping.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#include "gpuio/preload/pagemap.h"
#include "gpuio/preload/procfs.h"
#include "gpuio/preload/procfs_abi.h"
#include "gpuio/util/descriptor.h"
#include "gpuio/util/error.h"

/* mprotect() and madvise() split a mapping. With more parts, asking costs more than it saves. */
#define MAX_PARTS 16

static atomic_bool cannot_query;

bool mapping_find_is_slow(void)
{
	return cannot_query;
}

static int query(int fd, uintptr_t address, struct mapping *out)
{
	struct procmap_query vma = {
		.size = sizeof(vma),
		.query_flags = PROCMAP_QUERY_VMA_READABLE | PROCMAP_QUERY_FILE_BACKED_VMA,
		.query_addr = address,
		.vma_name_size = sizeof(out->file.path),
		.vma_name_addr = (uintptr_t)out->file.path,
	};

	if (ioctl(fd, PROCMAP_QUERY, &vma))
		return errno == ENAMETOOLONG ? -ENOENT : negative_errno();
	out->file.dev = makedev(vma.dev_major, vma.dev_minor);
	out->file.ino = vma.inode;
	out->offset = vma.vma_offset + (address - vma.vma_start);
	out->end = vma.vma_offset + (vma.vma_end - vma.vma_start);
	out->shared = vma.vma_flags & PROCMAP_QUERY_VMA_SHARED;
	return 0;
}

static int parse_line(const char *line, uintptr_t address, struct mapping *out)
{
	uint64_t start, end, offset, ino;
	unsigned major, minor;
	char access[5];
	int name;

	if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %x:%x %" SCNu64 " %n", &start,
		   &end, access, &offset, &major, &minor, &ino, &name) != 7)
		return -EIO;
	if (address < start || access[0] != 'r' || !ino)
		return -ENOENT;
	out->file.dev = makedev(major, minor);
	out->file.ino = ino;
	snprintf(out->file.path, PATH_MAX, "%.*s", (int)strcspn(line + name, "\n"), line + name);
	out->offset = offset + (address - start);
	out->end = offset + (end - start);
	out->shared = access[3] == 's';
	return 0;
}

/* Takes as long as the process has mappings below @address. */
static int search_text(uintptr_t address, struct mapping *out)
{
	FILE *maps = fopen("/proc/thread-self/maps", "re");
	int err = -ENOENT;
	char *line = NULL;
	size_t room;

	if (!maps)
		return errno == ENOENT ? -ENOSYS : negative_errno();
	while (getline(&line, &room, maps) > 0) {
		const char *dash = strchr(line, '-');

		if (dash && address < strtoull(dash + 1, NULL, 16)) {
			err = parse_line(line, address, out);
			break;
		}
	}
	free(line);
	fclose(maps);
	return err;
}

/* Describes the one part of a mapping in which @ptr lies. */
static int find_part(const char *ptr, struct mapping *out)
{
	if (!cannot_query) {
		int fd, err = query(procfs_peek(PROCFS_MAPS), (uintptr_t)ptr, out);

		if (!err || err == -ENOENT)
			return err;
		fd = procfs_get(PROCFS_MAPS);
		if (fd < 0)
			return fd == -ENOENT ? -ENOSYS : fd;
		err = query(fd, (uintptr_t)ptr, out);
		if (!err || err == -ENOENT)
			return err;
		cannot_query = true;
	}
	/* Anonymous memory is no file's, so a copy from it needs no search. */
	if (pagemap_has_anonymous(ptr, 1) > 0)
		return -ENOENT;
	return search_text((uintptr_t)ptr, out);
}

/* Shared anonymous memory and memfds look like deleted files. */
static bool has_name(const char *path)
{
	size_t length = strlen(path);

	return *path == '/' && (length < strlen(PROC_DELETED) ||
				strcmp(path + length - strlen(PROC_DELETED), PROC_DELETED) != 0);
}

static int join_next_part(const char *ptr, struct mapping *mapping)
{
	struct mapping next;
	int err = find_part(ptr + (mapping->end - mapping->offset), &next);

	if (err)
		return err;
	if (next.offset != mapping->end || !mapped_file_equal(&next.file, &mapping->file))
		return -ENOENT;
	mapping->end = next.end;
	mapping->shared &= next.shared;
	return 0;
}

int mapping_find(const void *ptr, size_t size, struct mapping *out)
{
	int err = find_part(ptr, out);

	if (!err && !has_name(out->file.path))
		err = -ENOENT;
	for (int parts = 1; !err && out->end - out->offset < size; parts++)
		err = parts < MAX_PARTS ? join_next_part(ptr, out) : -ENOENT;
	return err;
}

bool mapped_file_equal(const struct mapped_file *a, const struct mapped_file *b)
{
	return a->dev == b->dev && a->ino == b->ino && !strcmp(a->path, b->path);
}

/* stat() may disagree with /proc/PID/maps, so this maps @fd and compares the two mappings. */
bool mapped_file_is(const struct mapped_file *file, int fd)
{
	void *page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE, fd, 0);
	struct mapping mapping;
	bool same;

	if (page == MAP_FAILED)
		return false;
	same = !find_part(page, &mapping) && mapped_file_equal(file, &mapping.file);
	munmap(page, 1);
	return same;
}
