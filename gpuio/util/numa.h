/* Keeps threads and memory on one NUMA node. All of it is a preference: nothing here fails. */
#ifndef GPUIO_UTIL_NUMA_H
#define GPUIO_UTIL_NUMA_H

#include <stddef.h>

#define NUMA_ANY (-1)

/* Where a file of /proc or /sys lies; tests substitute a tree with GPUIOFS_TEST_SYSROOT. */
const char *system_root(void);

/* The node of the PCI device at "0000:3b:00.0". NUMA_ANY if the machine has only one. */
int numa_node_of(const char *pci);

/* Confines this thread to those of the process's processors that are on @node, if any are. */
void numa_run_on(int node);

/* Has the pages of a mapping that are faulted from now on come from @node, while it has room. */
void numa_prefer(void *ptr, size_t size, int node);

#endif
