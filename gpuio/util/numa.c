#include "gpuio/util/numa.h"

#include <limits.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "gpuio/util/base.h"

#define MAX_NODES 1024
#define LINE_SIZE 4096

const char *system_root(void)
{
	const char *root = secure_getenv("GPUIOFS_TEST_SYSROOT");

	return root ? root : "";
}

static bool read_line(const char *path, char line[LINE_SIZE])
{
	FILE *file = fopen(path, "re");
	bool read = file && fgets(line, LINE_SIZE, file);

	if (file)
		fclose(file);
	return read;
}

/* Reads a list such as "0-15,64-79". Empty if there is no such file. */
static cpu_set_t read_list(const char *path)
{
	char line[LINE_SIZE], *at = line;
	cpu_set_t set;

	CPU_ZERO(&set);
	if (!read_line(path, line))
		return set;
	while (*at >= '0' && *at <= '9') {
		unsigned long first = strtoul(at, &at, 10);
		unsigned long last = *at == '-' ? strtoul(at + 1, &at, 10) : first;

		while (first <= last && first < CPU_SETSIZE)
			CPU_SET(first++, &set);
		at += *at == ',';
	}
	return set;
}

int numa_node_of(const char *pci)
{
	char path[PATH_MAX], line[LINE_SIZE];
	cpu_set_t nodes;
	long node;

	snprintf(path, sizeof(path), "%s/sys/devices/system/node/online", system_root());
	nodes = read_list(path);
	snprintf(path, sizeof(path), "%s/sys/bus/pci/devices/%s/numa_node", system_root(), pci);
	if (CPU_COUNT(&nodes) < 2 || !read_line(path, line))
		return NUMA_ANY;
	node = strtol(line, NULL, 10);
	return node >= 0 && node < MAX_NODES ? (int)node : NUMA_ANY;
}

void numa_run_on(int node)
{
	cpu_set_t local, allowed;
	char path[PATH_MAX];

	if (node == NUMA_ANY || sched_getaffinity(getpid(), sizeof(allowed), &allowed))
		return;
	snprintf(path, sizeof(path), "%s/sys/devices/system/node/node%d/cpulist", system_root(),
		 node);
	local = read_list(path);
	CPU_AND(&local, &local, &allowed);
	if (CPU_COUNT(&local))
		sched_setaffinity(0, sizeof(local), &local);
}

static void prefer_node(void *ptr, size_t size, int node)
{
	unsigned long mask[MAX_NODES / LONG_BIT] = { 0 };

	if (node == NUMA_ANY)
		return;
	mask[node / LONG_BIT] = 1UL << (node % LONG_BIT);
	syscall(SYS_mbind, ptr, size, MPOL_PREFERRED, mask, MAX_NODES + 1, 0);
}

void *numa_map_huge(size_t size, int node)
{
	char *map = mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	size_t lead;

	if (map == MAP_FAILED)
		return NULL;
	lead = align_up((uintptr_t)map, HUGE_PAGE) - (uintptr_t)map;
	if (lead)
		munmap(map, lead);
	map += lead;
	munmap(map + size, HUGE_PAGE - lead);
	madvise(map, size, MADV_HUGEPAGE);
	madvise(map, size, MADV_DONTFORK);
	prefer_node(map, size, node);
	return map;
}
