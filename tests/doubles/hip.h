/*
 * HIP's interface over the CUDA driver's, with the quirks of HIP_MAJOR. Linked with the core it is
 * the HIP double; linked against libcuda.so.1 it is the adapter for NVIDIA GPUs.
 */
#ifndef TESTS_DOUBLES_HIP_H
#define TESTS_DOUBLES_HIP_H

#include "gpuio/device/hip_abi.h"
#include "gpuio/util/base.h"
#include "tests/doubles/driver.h"
#include "tests/doubles/ranges.h"

HIP_FUNCTIONS(PROTOTYPE)

/* What differs between the double and the adapter. */
hipError_t platform_fault(const char *function);
void platform_misuse(const char *what);
void *platform_function(const char *name);

/* Whether this thread has made a HIP call. */
extern _Thread_local bool thread_ready;

/* Initialises the runtime, as every call does, and triggers injected faults. */
hipError_t begin(const char *function);
/* The same, and pushes the current device's context. */
hipError_t begin_on_device(const char *function);
/* These note the thread's last error and return it. */
hipError_t end(hipError_t result);
hipError_t end_on_device(hipError_t result);

int current_device(void);

enum kind {
	UNKNOWN,
	DEVICE,
	IMPORT,	  /* of a handle */
	EXTERNAL, /* of a dma-buf */
	POOL,
	PIECE,
	MANAGED,
	HOST
};

/* Memory that HIP knows. */
struct claim {
	struct range range;
	enum kind kind;
	int device;
	uint32_t id;
	unsigned users;
};

hipError_t claim(void *ptr, size_t size, enum kind kind);
/* Call it before freeing, or another thread could get the address while it is still claimed. */
size_t disclaim(void *ptr);
struct claim look_up(const void *ptr);

/* The body of a call. Both vendors number their errors alike. */
#define CALL(expression)                             \
	({                                           \
		hipError_t early_ = begin(__func__); \
		end(early_ ? early_ : (expression)); \
	})

#define CALL_ON_DEVICE(expression)                                \
	({                                                        \
		hipError_t early_ = begin_on_device(__func__);    \
		early_ ? end(early_) : end_on_device(expression); \
	})

#endif
