/*
 * Any text in the files of /proc and /sys that the daemon, the engine and the hooks read. Sandboxes
 * and containers make up their own. The input is a list of files, as fake_system.h describes.
 */
#include <errno.h>
#include <glob.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fs/fetch/openers.h"
#include "fs/fetch/store.h"
#include "fs/gpu/caller.h"
#include "gpuio/device/device.h"
#include "gpuio/device/kfd.h"
#include "gpuio/preload/mapping.h"
#include "gpuio/util/cgroup.h"
#include "gpuio/util/error.h"
#include "gpuio/util/numa.h"
#include "gpuio/util/ram.h"
#include "mount-helpers/common/mountpoint.h"
#include "tests/fuzz/fake_system.h"
#include "tests/fuzz/fuzz.h"

/* The linker's --wrap gives these their names. */
int fake_glob(const char *pattern, int flags, void *on_error, glob_t *out) __asm__("__wrap_glob64");
void fake_globfree(glob_t *found) __asm__("__wrap_globfree64");
int check_affinity(pid_t thread, size_t size,
		   const cpu_set_t *set) __asm__("__wrap_sched_setaffinity");

int fake_glob(UNUSED const char *pattern, UNUSED int flags, UNUSED void *on_error, glob_t *out)
{
	static char *nodes[] = { "/sys/nodes/0/properties", "/sys/nodes/1/properties" };

	*out = (glob_t){ .gl_pathc = ARRAY_SIZE(nodes), .gl_pathv = nodes };
	return 0;
}

void fake_globfree(UNUSED glob_t *found)
{
}

/* A thread is confined to some of the process's processors, and never to none. */
int check_affinity(UNUSED pid_t thread, UNUSED size_t size, const cpu_set_t *set)
{
	cpu_set_t allowed;

	REQUIRE(!sched_getaffinity(0, sizeof(allowed), &allowed));
	CPU_AND(&allowed, &allowed, set);
	REQUIRE(CPU_COUNT(set) && CPU_EQUAL(&allowed, set));
	return 0;
}

static void check_group(const char *directory, UNUSED bool version_1, UNUSED void *arg)
{
	REQUIRE(!strncmp(directory, "/sys/fs/cgroup", strlen("/sys/fs/cgroup")));
}

static void check_limits(void)
{
	uint64_t total_kib = cgroup_number("/proc", "meminfo", "MemTotal:");

	cgroup_walk("memory", check_group, NULL);
	/* Callers divide by this count. */
	REQUIRE(cgroup_processors() > 0);
	/* A control group can only lower the total. */
	REQUIRE(ram_measure().total <= (wide)total_kib * KIB);
}

static void check_topology(void)
{
	struct kfd_gpu gpus[DEVICE_MAX_COUNT];
	int node = numa_node_of("0000:3b:00.0"), count = kfd_gpus(gpus);

	/* The node is used as an index into a mask. */
	REQUIRE(node == NUMA_ANY || (node >= 0 && node < 1024));
	numa_run_on(node);
	while (count--) {
		const char *number = gpus[count].render_node + strlen("/dev/dri/renderD");

		REQUIRE(*number && !number[strspn(number, "0123456789")]);
	}
}

static void check_caller(void)
{
	const struct fuse_ctx caller = { .pid = getpid() };
	struct credentials credentials;
	mode_t umask;

	openers_process_of(caller.pid);
	if (caller_umask(&caller, &umask))
		REQUIRE(*error_text());
	if (!caller_credentials(&caller, &credentials))
		free(credentials.groups);
}

static void check_tables(void)
{
	struct mountpoint mount;
	struct mapping mapping;

	if (!mapping_find((void *)0x1800, 0x1000, &mapping))
		REQUIRE(*mapping.file.path == '/' && mapping.end - mapping.offset >= 0x1000);
	openers_map(&(struct openers){ .processes = { 1 } }, 7);
	/* These devices share a slot in the daemon's memo, so each call reads the table again. */
	store_uploads_each_open(makedev(0, 1));
	store_uploads_each_open(makedev(0, 65));
	if (mountpoint_above("/", true, &mount))
		REQUIRE(!strcmp(mount.type, "fuse.gpuiofs"));
}

bool try_input(const uint8_t *data, size_t size)
{
	char *files = calloc(1, size + 1);

	REQUIRE(files);
	fake_system_set(memcpy(files, data, size), size + 1);
	check_limits();
	check_topology();
	check_caller();
	check_tables();
	fake_system_set(NULL, 0);
	free(files);
	return true;
}

/* Were the readers to get the machine's own files, every input would pass. */
static void check_fakes(void)
{
	static const char files[] = "1/properties\ndrm_render_minor 4242\n";
	struct kfd_gpu gpus[DEVICE_MAX_COUNT];

	fake_system_set(files, sizeof(files));
	REQUIRE(kfd_gpus(gpus) == 1 && strstr(gpus->render_node, "4242"));
}

void make_seeds(void)
{
	check_fakes();
	SEED_TEXT("/cgroup\n0::/a/b\n\0/a/cpu.max\n150000 100000\n\0/cpu.max\nmax 100000\n");
	SEED_TEXT("/cgroup\n4:cpu,cpuacct:/a\n\0quota_us\n1000\n\0period_us\n100000\n");
	SEED_TEXT("/cgroup\n4:cpu:/\n\0quota_us\n0\n\0period_us\n100000\n");
	SEED_TEXT("/cgroup\n4:cpu:/\n\0quota_us\n-2\n\0period_us\n100000\n");
	SEED_TEXT("/cgroup\n0::/\n\0/meminfo\nMemTotal: 8000 kB\nMemAvailable: 4000 kB\n\0"
		  ".max\n1000000\n\0.current\n5000\n\0.stat\nactive_file 1\ninactive_file 2\n");
	SEED_TEXT("/online\n0-1\n\0/numa_node\n1\n\0/cpulist\n0-15,64-79\n");
	SEED_TEXT("0/properties\ndrm_render_minor 0\n\0"
		  "1/properties\ndrm_render_minor 128\ncapability 64\n");
	SEED_TEXT("/status\nName:\ta\nUmask:\t0022\nTgid:\t1\nGroups:\t4 27 1000 \n");
	SEED_TEXT("/maps\n1000-2000 r--p 00000000 00:2f 7   /a\n"
		  "2000-3000 r--s 00001000 00:2f 7   /a\n");
	SEED_TEXT("/mountinfo\n30 1 0:1 / / rw shared:1 - fuse.gpuiofs /a\\040b rw,user_id=1\n"
		  "31 1 0:65 / /s3 rw - fuse.rclone s3: rw\n");
}
