/*
 * No instruction is emulated. The runtime's own kernels are recognised and done in C, and any
 * other is a violation. The counter `kernels` counts those that copy or fill data.
 */
#include <dlfcn.h>
#include <elf.h>
#include <string.h>

#include "tests/emulator/emulator.h"

/* A kernel's arguments, of 8 and of 4 bytes. */
union arguments {
	uint64_t wide[16];
	uint32_t narrow[32];
};

typedef bool kernel(unsigned gpu, const union arguments *in);

/* HIP 5's copy and fill kernels take other arguments. */
static bool is_hip5;

void kernel_setup(void)
{
	void *hip = dlopen("libamdhip64.so.5", RTLD_LAZY | RTLD_NOLOAD);

	/* That name may be a link to a later version. */
	is_hip5 = hip && !dlsym(hip, "hipGetDevicePropertiesR0600");
	dlerror();
}

static bool copy(unsigned gpu, const union arguments *in)
{
	const uint64_t *a = in->wide;
	uint32_t remainder = in->narrow[10];

	if (!is_hip5)
		return gpu_copy(gpu, a[1], a[0], a[2]);
	/* A remainder of 8 says that the size is in bytes, and not in words. */
	return gpu_copy(gpu, a[1] + a[3], a[0] + a[2],
			remainder == 8 ? a[4] : (a[4] - 1) * 4 + remainder);
}

static bool copy_aligned(unsigned gpu, const union arguments *in)
{
	const uint64_t *a = in->wide;
	uint64_t unit = in->narrow[10];

	return gpu_copy(gpu, a[1] + a[3] * unit, a[0] + a[2] * unit, a[4] * unit);
}

/* Each side has two pitches and an offset, and then come three sizes, all in @unit. */
static bool copy_box(unsigned gpu, const uint64_t *a, uint64_t unit)
{
	const uint64_t *src = a + 4, *dst = a + 8, *size = a + 12;
	const struct rectangle box = {
		.dst = a[1] + dst[2] * unit,
		.dst_pitch = { dst[0] * unit, dst[1] * unit },
		.src = a[0] + src[2] * unit,
		.src_pitch = { src[0] * unit, src[1] * unit },
		.width = size[0] * unit,
		.height = size[1],
		.depth = size[2],
	};

	return gpu_copy_rectangle(gpu, &box);
}

static bool copy_rectangle(unsigned gpu, const union arguments *in)
{
	return copy_box(gpu, in->wide, 1);
}

static bool copy_rectangle_aligned(unsigned gpu, const union arguments *in)
{
	return copy_box(gpu, in->wide, in->wide[15]);
}

static bool fill(unsigned gpu, const union arguments *in)
{
	const uint64_t *a = in->wide;
	unsigned shift = 3;
	uint64_t period;

	if (!is_hip5) {
		gpu_fill(gpu, a[0], a[3] - a[0], gpu_pointer(gpu, a[1]),
			 (size_t)in->narrow[4] * in->narrow[5]);
		return true;
	}
	/* One of four pointers is set, to elements of 1, 2, 4 or 8 bytes. */
	while (shift && !a[shift])
		shift--;
	period = (uint64_t)in->narrow[10] << shift;
	gpu_fill(gpu, a[shift] + (a[6] << shift), a[7] * period, gpu_pointer(gpu, a[4]), period);
	return true;
}

/* These two have a pointer to 4 bytes or one to 8, and a value. */
static bool wait_value(unsigned gpu, const union arguments *in)
{
	const uint64_t *a = in->wide;
	void *word = gpu_pointer(gpu, a[0] ?: a[1]);
	uint64_t value = (a[0] ? load((uint32_t *)word) : load((uint64_t *)word)) & a[4];
	const bool met[] = { value >= a[2], value == a[2], value & a[2], ~(value | a[2]) & a[4] };

	return met[a[3] % ARRAY_SIZE(met)];
}

static bool write_value(unsigned gpu, const union arguments *in)
{
	const uint64_t *a = in->wide;

	if (a[0])
		store((uint32_t *)gpu_pointer(gpu, a[0]), a[2]);
	else
		store((uint64_t *)gpu_pointer(gpu, a[1]), a[2]);
	return true;
}

/* Only kernels that call malloc() would use the heap. */
static bool init_heap(UNUSED unsigned gpu, UNUSED const union arguments *in)
{
	return true;
}

static bool hsa_copy_aligned(unsigned gpu, const union arguments *in)
{
	return gpu_copy(gpu, in->wide[1], in->wide[0], in->wide[8] - in->wide[0]);
}

static bool hsa_copy(unsigned gpu, const union arguments *in)
{
	return gpu_copy(gpu, in->wide[1], in->wide[0], in->wide[4] - in->wide[0]);
}

static bool hsa_fill(unsigned gpu, const union arguments *in)
{
	gpu_fill(gpu, in->wide[0], in->wide[2] - in->wide[0], &in->narrow[6], 4);
	return true;
}

/* HSA's kernels lie in no code object, and differ in the registers that they ask for. */
#define REGISTERS(scalar, vector) ((scalar) << 6 | (vector))
#define REGISTERS_WORD		  12
#define REGISTERS_MASK		  0x3ff

static const struct known {
	kernel *run;
	const char *name;
	unsigned registers;
	bool counts;
} known[] = {
	{ copy, "__amd_rocclr_copyBuffer.kd", .counts = true },
	{ copy_aligned, "__amd_rocclr_copyBufferAligned.kd", .counts = true },
	{ copy_rectangle, "__amd_rocclr_copyBufferRect.kd", .counts = true },
	{ copy_rectangle_aligned, "__amd_rocclr_copyBufferRectAligned.kd", .counts = true },
	{ fill, "__amd_rocclr_fillBufferAligned.kd", .counts = true },
	{ wait_value, "__amd_rocclr_streamOpsWait.kd", .counts = false },
	{ write_value, "__amd_rocclr_streamOpsWrite.kd", .counts = false },
	{ init_heap, "__amd_rocclr_initHeap.kd", .counts = false },
	{ hsa_copy_aligned, "", REGISTERS(3, 2), true },
	{ hsa_copy, "", REGISTERS(2, 2), true },
	{ hsa_fill, "", REGISTERS(2, 1), true },
};

static const void *dynamic_entry(const char *image, Elf64_Sxword tag)
{
	const Elf64_Ehdr *header = (const void *)image;
	const Elf64_Phdr *segments = (const void *)(image + header->e_phoff);

	for (unsigned i = 0; i < header->e_phnum; i++) {
		const Elf64_Dyn *entry = (const void *)(image + segments[i].p_vaddr);

		for (; segments[i].p_type == PT_DYNAMIC && entry->d_tag; entry++)
			if (entry->d_tag == tag)
				return image + entry->d_un.d_ptr;
	}
	fatal("a code object has no dynamic entry %d", (int)tag);
}

static const char *symbol_at(const char *image, uint64_t offset)
{
	const Elf64_Sym *symbols = dynamic_entry(image, DT_SYMTAB);
	const uint32_t *hash = dynamic_entry(image, DT_HASH);

	for (uint32_t i = 0; i < hash[1]; i++)
		if (symbols[i].st_value == offset)
			return (const char *)dynamic_entry(image, DT_STRTAB) + symbols[i].st_name;
	return "";
}

/* The name in the loaded code object around @descriptor, or "". */
static const char *name_of(uint64_t descriptor)
{
	const struct buffer *buffer = gpu_buffer_at(descriptor);
	int64_t offset = buffer ? (int64_t)(descriptor - buffer->address) : -1;

	for (int64_t page = offset & -(int64_t)PAGE; page >= 0; page -= PAGE)
		if (!memcmp(buffer->bytes + page, ELFMAG, SELFMAG))
			return symbol_at(buffer->bytes + page, offset - page);
	return "";
}

/* Before HIP 7, the runtime uploads its own kernels with such a copy, for its first stream. */
static bool loads_code(unsigned gpu, const struct known *which, const union arguments *in)
{
	return which->run == hsa_copy_aligned &&
	       !memcmp(gpu_pointer(gpu, in->wide[0]), ELFMAG, SELFMAG);
}

bool kernel_run(unsigned gpu, uint64_t descriptor, uint64_t arguments)
{
	const uint32_t *words = gpu_pointer(gpu, descriptor);
	const union arguments *in = gpu_pointer(gpu, arguments);
	const char *name = name_of(descriptor);
	unsigned registers = *name ? 0 : words[REGISTERS_WORD] & REGISTERS_MASK;

	for (const struct known *each = known; each < known + ARRAY_SIZE(known); each++) {
		if (strcmp(each->name, name) != 0 || each->registers != registers)
			continue;
		counters->kernels += each->counts && !loads_code(gpu, each, in);
		return each->run(gpu, in);
	}
	fatal("the kernel '%s' is not the runtime's own, and no other is emulated", name);
}
