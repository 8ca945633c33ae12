/*
 * Threads that help with a task. Help is never promised: the task's owner works on it too, and
 * finishes it alone if no thread is free or none can be started.
 */
#ifndef GPUIO_ROUTE_CREW_H
#define GPUIO_ROUTE_CREW_H

#include <stdbool.h>

/* Long tasks that need the same thing get no more threads, all together, than it can serve. */
enum crew_need {
	CREW_NOTHING,
	CREW_PROCESSOR,
	CREW_DISK,
	CREW_NEEDS
};

/* Threads that wait for a disk are its queue. A longer one only slows it. */
#define CREW_DISK_QUEUE 16

/* Zero it and set @help, which returns when it finds nothing left to do. */
struct crew_task {
	void (*help)(struct crew_task *task);
	bool brief; /* optional: another like it may follow sooner than a sleeper would wake */
	bool recruited;
	enum crew_need need;
	unsigned wanted, active;
	struct crew_task *prev, *next;
};

/* Asks for helpers until the task has @count. */
void crew_recruit(struct crew_task *task, unsigned count);

/* The same for a task with a need, which stays. A thread that finishes one moves on to the next. */
void crew_recruit_for(struct crew_task *task, unsigned count, enum crew_need need);

/* Withdraws the request, and waits for those at work. */
void crew_dismiss(struct crew_task *task);

/* For the child of a fork(). */
void crew_forget(void);

#endif
