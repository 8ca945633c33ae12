/* The runtimes, and how each GPU sits on the PCI bus. */
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "gpuio/util/base.h"
#include "gpuio/util/error.h"
#include "gpuio/util/numa.h"
#include "mount-helpers/commands/doctor/doctor.h"
#include "mount-helpers/commands/doctor/sysfs.h"
#include "mount-helpers/common/output.h"

#define PCI_DEVICES "/sys/bus/pci/devices"

#define VENDOR_AMD    0x1002
#define VENDOR_NVIDIA 0x10de

#define CLASS_DISPLAY	  0x03
#define CLASS_ACCELERATOR 0x12

#define BAR_COUNT     6
#define BAR_IS_MEMORY 0x200 /* the kernel's IORESOURCE_MEM */

static FILE *attribute(const char *address, const char *name)
{
	return sysfs_open(PCI_DEVICES "/%s/%s", address, name);
}

static void check_runtime(struct doctor *doctor, enum device_kind kind, const char *name)
{
	int count = device_count(kind);
	struct device_facts facts;
	struct device *gpu = NULL;

	for (int i = 0; i < count && doctor->gpu_count < MAX_GPUS; i++)
		if (!device_get(kind, i, &gpu))
			doctor->gpus[doctor->gpu_count++] = gpu;
	if (!gpu)
		finding(NOTE, name, NULL, "%s", error_text());
	else if (device_describe(gpu, &facts))
		finding(BROKEN, name, NULL, "%s", error_text());
	else
		finding(FINE, name, NULL, "version %s with %d GPU%s, from %s", facts.version, count,
			plural(count), facts.runtime);
}

void check_runtimes(struct doctor *doctor)
{
	about("runtimes");
	check_runtime(doctor, DEVICE_HIP, "hip");
	check_runtime(doctor, DEVICE_CUDA, "cuda");
}

/* Each line of "resource" holds a start, an end and flags. */
static uint64_t largest_bar(const char *address)
{
	FILE *file = attribute(address, "resource");
	char line[SYSFS_LINE];
	uint64_t largest = 0;

	for (int i = 0; file && i < BAR_COUNT && fgets(line, sizeof(line), file); i++) {
		char *next;
		uint64_t start = strtoull(line, &next, 16), end = strtoull(next, &next, 16);

		if (strtoull(next, NULL, 16) & BAR_IS_MEMORY && end > start)
			largest = MAX(largest, end - start + 1);
	}
	if (file)
		fclose(file);
	return largest;
}

/* @memory is 0 if no runtime says. */
static void check_bar(const char *address, uint64_t memory)
{
	uint64_t bar = largest_bar(address);

	memory = sysfs_number(attribute(address, "mem_info_vram_total"), memory);
	if (!bar)
		finding(NOTE, "bar", NULL, "sysfs does not show its size");
	else if (!memory)
		finding(NOTE, "bar", NULL, "%s, of an unknown amount of memory",
			as_bytes(bar).text);
	else if (bar >= memory)
		finding(FINE, "bar", NULL, "%s covers all %s of memory", as_bytes(bar).text,
			as_bytes(memory).text);
	else
		finding(WARNING, "bar",
			"Turn on Above 4G Decoding and Resizable BAR in the firmware's settings.",
			"%s covers only part of %s of memory: peer transfers may fail or be wrong",
			as_bytes(bar).text, as_bytes(memory).text);
}

/* Such as "16.0 GT/s PCIe". 0 if unknown. */
static double link_speed(const char *address, const char *name)
{
	char line[SYSFS_LINE];

	sysfs_line(attribute(address, name), line);
	return strtod(line, NULL);
}

static void check_link(const char *address)
{
	double speed = link_speed(address, "current_link_speed"),
	       top_speed = link_speed(address, "max_link_speed");
	long long lanes = sysfs_number(attribute(address, "current_link_width"), 0);
	long long top_lanes = sysfs_number(attribute(address, "max_link_width"), 0);
	double coding = speed < 8 ? 8.0 / 10 : 128.0 / 130;
	char text[128];

	if (speed <= 0 || lanes <= 0) {
		finding(NOTE, "link", NULL,
			"sysfs does not show it, as is usual in a virtual machine");
		return;
	}
	snprintf(text, sizeof(text), "%g GT/s x%lld, at most %.1f GB/s", speed, lanes,
		 speed * lanes * coding / 8);
	if (lanes < top_lanes)
		finding(WARNING, "link",
			"Move the card to a wider slot, or check the slot's bifurcation.",
			"%s; the card can do x%lld", text, top_lanes);
	else if (speed < top_speed)
		finding(NOTE, "link",
			"An idle GPU slows its link. If a busy one shows the same, the slot is the limit.",
			"%s; the card can do %g GT/s", text, top_speed);
	else
		finding(FINE, "link", NULL, "%s", text);
}

static void check_numa(const char *address)
{
	long long node = sysfs_number(attribute(address, "numa_node"), -1);
	char nodes[SYSFS_LINE], advice[128];

	sysfs_line(sysfs_open("/sys/devices/system/node/online"), nodes);
	snprintf(advice, sizeof(advice),
		 "Its readers are fastest under `numactl --cpunodebind=%lld --preferred=%lld`.",
		 node, node);
	if (node < 0)
		finding(FINE, "numa", NULL, "no node is nearer than another");
	else if (strpbrk(nodes, "-,"))
		finding(FINE, "numa", advice,
			"node %lld of %s, where its workers and staging buffers are kept", node,
			nodes);
	else
		finding(FINE, "numa", NULL, "node %lld, the only one", node);
}

static void check_iommu(const char *address)
{
	char type[SYSFS_LINE];

	if (!sysfs_line(attribute(address, "iommu_group/type"), type))
		finding(FINE, "iommu", NULL, "off");
	else if (!strcmp(type, "identity"))
		finding(FINE, "iommu", NULL, "on, passing addresses through");
	else
		finding(WARNING, "iommu",
			"Boot with iommu=pt, unless the machine relies on isolating its devices.",
			"translating (%s), which slows pinning and can block peer transfers", type);
}

static void check_card(const char *address, uint64_t memory)
{
	check_bar(address, memory);
	check_link(address);
	check_numa(address);
	check_iommu(address);
}

void check_gpu(const struct doctor *doctor, struct device *gpu)
{
	struct device_facts facts;

	if (device_describe(gpu, &facts)) {
		finding(BROKEN, "model", NULL, "%s", error_text());
		return;
	}
	finding(FINE, "model", NULL, "%s with %s, at %s", facts.model, as_bytes(facts.memory).text,
		gpu->pci);
	if (facts.exclusive)
		finding(WARNING, "compute-mode", "Run `nvidia-smi --compute-mode=DEFAULT`.",
			"exclusive: the daemon stays off this GPU, and transfers run in the application");
	else
		finding(FINE, "compute-mode", NULL, "processes can share this GPU");
	check_pinning(doctor, facts.pin_obstacle);
	check_card(gpu->pci, facts.memory);
}

static void check_other_card(const struct doctor *doctor, const char *address)
{
	long long vendor = sysfs_number(attribute(address, "vendor"), 0);
	long long class = sysfs_number(attribute(address, "class"), 0) >> 16;

	if ((vendor != VENDOR_AMD && vendor != VENDOR_NVIDIA) ||
	    (class != CLASS_DISPLAY && class != CLASS_ACCELERATOR))
		return;
	for (size_t i = 0; i < doctor->gpu_count; i++)
		if (!strcasecmp(doctor->gpus[i]->pci, address))
			return;
	about("%s", address);
	finding(NOTE, "model",
		vendor == VENDOR_AMD
			? "To use it, install ROCm, join the render group, and check HIP_VISIBLE_DEVICES."
			: "To use it, install NVIDIA's driver, and check CUDA_VISIBLE_DEVICES.",
		"an %s GPU that no runtime shows", vendor == VENDOR_AMD ? "AMD" : "NVIDIA");
	check_card(address, 0);
}

void check_other_cards(const struct doctor *doctor)
{
	char pattern[PATH_MAX];
	glob_t cards;

	snprintf(pattern, sizeof(pattern), "%s" PCI_DEVICES "/*", system_root());
	if (glob(pattern, 0, NULL, &cards))
		return;
	for (size_t i = 0; i < cards.gl_pathc; i++)
		check_other_card(doctor, basename(cards.gl_pathv[i]));
	globfree(&cards);
}
