/* Two ioctls on files of /proc, which are newer than many distributions' <linux/fs.h>. */
#ifndef GPUIO_PRELOAD_PROCFS_ABI_H
#define GPUIO_PRELOAD_PROCFS_ABI_H

#include <stdint.h>
#include <sys/ioctl.h>

/* On pagemap, since Linux 6.7. Returns the number of regions that it has stored in @vec. */
#define PAGEMAP_SCAN _IOWR('f', 16, struct pm_scan_arg)

#define PAGE_IS_FILE	(1 << 2)
#define PAGE_IS_PRESENT (1 << 3)
#define PAGE_IS_SWAPPED (1 << 4)

struct page_region {
	uint64_t start, end, categories;
};

struct pm_scan_arg {
	uint64_t size, flags, start, end, walk_end, vec, vec_len, max_pages;
	uint64_t category_inverted, category_mask, category_anyof_mask, return_mask;
};

/* On maps, since Linux 6.11. */
#define PROCMAP_QUERY _IOWR('f', 17, struct procmap_query)

#define PROCMAP_QUERY_VMA_READABLE    0x01
#define PROCMAP_QUERY_VMA_SHARED      0x08
#define PROCMAP_QUERY_FILE_BACKED_VMA 0x20

struct procmap_query {
	uint64_t size, query_flags, query_addr;
	uint64_t vma_start, vma_end, vma_flags, vma_page_size, vma_offset, inode;
	uint32_t dev_major, dev_minor, vma_name_size, build_id_size;
	uint64_t vma_name_addr, build_id_addr;
};

/* The bits of an entry that is read from pagemap. */
#define PM_FILE	   (UINT64_C(1) << 61)
#define PM_SWAP	   (UINT64_C(1) << 62)
#define PM_PRESENT (UINT64_C(1) << 63)

#endif
