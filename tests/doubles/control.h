/*
 * What tests see of a double and do to it. All processes that share its directory share the
 * settings and faults; each has its own counters. tests/harness/gpu.py calls the double_*()
 * functions, and docs/testing-gpus.md explains the names.
 */
#ifndef TESTS_DOUBLES_CONTROL_H
#define TESTS_DOUBLES_CONTROL_H

#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define SETTINGS(X)                  \
	X(devices, 2)                \
	X(memory, INT64_C(64) << 30) \
	X(exclusive, 0)              \
	X(peers, 1)                  \
	X(uuids, 1)                  \
	X(read_only_pins, 1)         \
	X(host_page_tables, 0)       \
	X(claims_read_only_pins, 0)  \
	X(mig, 0)                    \
	X(defer_ms, 100)             \
	X(trace, 0)                  \
	X(p2p, 0)                    \
	X(p2p_imports, 1)            \
	X(p2p_max, 0)                \
	X(cufile_minor, 15)          \
	X(cufile_modes, 0)           \
	X(p2p_posix, 0)

#define COUNTERS(X)        \
	X(contexts)        \
	X(limits_zeroed)   \
	X(allocations)     \
	X(allocated_bytes) \
	X(imports)         \
	X(imports_opened)  \
	X(pins)            \
	X(pins_made)       \
	X(file_pins_made)  \
	X(pinned_bytes)    \
	X(streams)         \
	X(events)          \
	X(copies)          \
	X(bytes_to_device) \
	X(bytes_to_host)   \
	X(pageable_copies) \
	X(stalls)          \
	X(kernels)         \
	X(stale_pages)     \
	X(p2p_transfers)   \
	X(p2p_bytes)

#define CONTROL_FIELD(name, ...) _Atomic int64_t name;

extern struct settings {
	SETTINGS(CONTROL_FIELD)
} * settings;

extern struct counters {
	COUNTERS(CONTROL_FIELD)
} * counters;

/* Each library defines what it stands for. */
extern const struct flavor {
	bool hip;
	const char *directory; /* these two are names of environment variables */
	const char *visible;
} flavor;

/* False if the flavor's variable is unset: the double then has no devices. */
bool control_open(void);

/* Opens a file of the shared directory, such that every user can. */
int control_file(const char *name, int flags);
void control_unlink(const char *name);

/* Fails the running test, for misuse that would corrupt data or crash later on real hardware. */
void violation(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* With the setting trace, adds a line to this process's trace. @device is a physical number. */
void trace(const char *event, int device, const void *address, size_t size, const void *stream);

enum fault_action {
	FAULT_FAIL,
	FAULT_HANG,
	FAULT_DELAY,
	FAULT_CORRUPT,
	FAULT_CRASH
};

#define FAULT_CORRUPTS UINT_MAX

/* Triggers the fault due for @name, if any. Returns 0, an error code or FAULT_CORRUPTS. */
unsigned fault(const char *name);

/* Affects @count calls, or all if 0, from the @nth on, in process @pid or in any if 0. */
int double_inject(const char *name, int action, int64_t value, int nth, int count, int pid);
int double_fired(int index);
void double_clear(int index);
int double_set(const char *name, int64_t value);
/* Space-separated, in the order of the counters' file. */
const char *double_counter_names(void);
/* Restores the settings, ends all faults and returns the number of violations since last time. */
int double_reset(void);

/*
 * Storage P2P for the vendor layers above: bytes moved or -errno. With @posix it stands for a copy
 * through the host, which takes any memory.
 */
ssize_t double_storage(int fd, bool write, void *ptr, size_t size, off_t offset, bool posix);
bool double_storage_accepts(const void *ptr, size_t size);
const struct settings *double_settings(void);
unsigned double_fault(const char *name);

#endif
