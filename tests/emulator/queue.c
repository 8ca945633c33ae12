/* The thread that plays the GPUs. Nothing tells it of a doorbell, so it polls the queues. */
#include <signal.h>

#include "tests/emulator/emulator.h"

#define MAX_QUEUES 256
/* How many packets one queue may run before the next has its turn. */
#define PACKETS_IN_A_ROW 32

#define MIN_NAP_NS (10 * NS_PER_US)
#define MAX_NAP_NS NS_PER_MS

static struct queue queues[MAX_QUEUES];
static unsigned queue_count; /* that have ever been used */
static pthread_cond_t doorbell = PTHREAD_COND_INITIALIZER;

static bool has_work(const struct queue *queue)
{
	return queue->live &&
	       queue->position < load((uint64_t *)gpu_pointer(queue->gpu, queue->write_index));
}

/* Drops the lock, so that the driver goes on answering while a test makes a copy hang. */
static void suffer_faults(void)
{
	pthread_mutex_unlock(&driver_lock);
	fault("dma");
	pthread_mutex_lock(&driver_lock);
}

static bool step(struct queue *queue)
{
	if (!has_work(queue))
		return false;
	if (queue->sdma && sdma_is_at_copy(queue))
		suffer_faults();
	if (!has_work(queue))
		return false;
	if (svm_is_broken()) {
		counters->stalls++;
		return false;
	}
	if (!(queue->sdma ? sdma_step(queue) : aql_step(queue)))
		return false;
	store((uint64_t *)gpu_pointer(queue->gpu, queue->read_index), queue->position);
	return true;
}

static void *run(UNUSED void *argument)
{
	uint64_t busy_at = now_ns();

	pthread_mutex_lock(&driver_lock);
	for (;;) {
		struct timespec until;
		uint64_t now, nap;
		bool busy = false;

		for (struct queue *queue = queues; queue < queues + queue_count; queue++)
			for (int i = 0; i < PACKETS_IN_A_ROW && step(queue); i++)
				busy = true;
		now = now_ns();
		busy_at = busy ? now : busy_at;
		nap = MIN(MIN_NAP_NS + (now - busy_at) / 4, MAX_NAP_NS);
		until = (struct timespec){ (now + nap) / NS_PER_S, (now + nap) % NS_PER_S };
		pthread_cond_clockwait(&doorbell, &driver_lock, CLOCK_MONOTONIC, &until);
	}
	return NULL;
}

void queues_wake(void)
{
	pthread_cond_signal(&doorbell);
}

/* The thread blocks all signals, so that it takes none that is meant for the application. */
static void start(void)
{
	sigset_t all, saved;
	pthread_t thread;

	kernel_setup();
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	if (pthread_create(&thread, NULL, run, NULL))
		fatal("the emulated GPUs cannot have a thread");
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	pthread_setname_np(thread, "emulated-gpu");
}

int kfd_create_queue(void *argument)
{
	struct kfd_create_queue *request = argument;
	unsigned id = 0;

	while (id < MAX_QUEUES && queues[id].live)
		id++;
	if (id == MAX_QUEUES)
		return -ENOMEM;
	if (!queue_count)
		start();
	queue_count = MAX(queue_count, id + 1);
	queues[id] = (struct queue){
		.live = true,
		.sdma = request->type != KFD_QUEUE_AQL,
		.gpu = request->gpu_id - FIRST_GPU_ID,
		.ring = request->ring,
		.ring_size = request->ring_size,
		.read_index = request->read_index,
		.write_index = request->write_index,
	};
	request->id = id;
	request->doorbell_offset = KFD_MMAP_DOORBELLS |
				   (uint64_t)request->gpu_id << KFD_MMAP_GPU_SHIFT |
				   id * sizeof(uint64_t);
	return 0;
}

int kfd_destroy_queue(void *argument)
{
	uint32_t id = *(uint32_t *)argument;

	if (id >= MAX_QUEUES || !queues[id].live)
		return -EINVAL;
	queues[id].live = false;
	return 0;
}
