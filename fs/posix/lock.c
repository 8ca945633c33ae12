/*
 * No thread ever blocks on a lock. A request that must wait goes on a list, and is tried again when
 * a lock is given up through the mount, and at intervals for holders outside it.
 */
#include "fs/posix/lock.h"

#include <pthread.h>
#include <sys/file.h>
#include <unistd.h>
#include <utlist.h>

#include "fs/posix/operations.h"
#include "fs/posix/range.h"
#include "fs/quota.h"

#define RETRY_NS (10 * NS_PER_MS)

/* close() does not wait for RELEASE, so a lock that it ended can seem held for a moment. */
#define RELEASE_GRACE_NS (20 * NS_PER_MS)

#define DEADLOCK_STEPS 10 /* as in the kernel */

/* One owner's locks on one file. */
struct holder {
	struct holder *next;
	uint64_t owner;
	struct file *file; /* through which it last locked */
	bool whole_file;   /* flock(2), on file->fd; the fields below are unused */
	uid_t uid;	   /* charged for fd */
	pid_t pid;
	int fd;
	bool writable;
	struct lock_range *ranges;
};

enum action {
	TEST,
	SET,
	SET_WHOLE_FILE
};

struct lock_request {
	struct lock_request *prev, *next;
	fuse_req_t req;
	enum action action;
	struct file *file;
	uint64_t owner;
	pid_t pid;
	struct lock_range range;
	struct flock obstacle; /* TEST's answer */
	bool blocking;
	uint64_t deadline_ns; /* unless blocking */
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct lock_request *waiting;
static pthread_t timer;
static bool timer_running, stopping;

static bool is_own(const struct holder *holder, const struct lock_request *request)
{
	if (request->action == SET_WHOLE_FILE)
		return holder->whole_file && holder->file == request->file;
	return !holder->whole_file && holder->owner == request->owner;
}

static struct holder *own_holder(const struct lock_request *request)
{
	struct holder *holder = request->file->node->holders;

	while (holder && !is_own(holder, request))
		holder = holder->next;
	return holder;
}

/* Who, through this mount, keeps @request from its range. */
static const struct holder *blocker(const struct lock_request *request)
{
	const struct holder *holder = request->file->node->holders;

	while (holder &&
	       (is_own(holder, request) || !range_conflict(holder->ranges, &request->range)))
		holder = holder->next;
	return holder;
}

static struct holder *add_holder(const struct lock_request *request)
{
	struct holder *holder = calloc(1, sizeof(*holder));
	struct node *node = request->file->node;

	if (!holder)
		return NULL;
	holder->whole_file = request->action == SET_WHOLE_FILE;
	holder->owner = request->owner;
	holder->file = request->file;
	holder->uid = request->file->uid;
	holder->fd = -1;
	if (!holder->whole_file && quota_take(holder->uid, 1)) {
		free(holder);
		return NULL;
	}
	LL_PREPEND(node->holders, holder);
	node->locked = true;
	return holder;
}

static void remove_holder(struct node *node, struct holder *holder)
{
	if (holder->whole_file) {
		/* Closing would not do: passthrough may keep the description open. */
		flock(holder->file->fd, LOCK_UN);
	} else {
		range_clear(&holder->ranges, holder->fd);
		quota_return(holder->uid, 1);
	}
	if (holder->fd >= 0)
		close(holder->fd);
	LL_DELETE(node->holders, holder);
	node->locked = node->holders != NULL;
	free(holder);
}

/*
 * Gives @holder a description that suffices for @file, with the read locks that it had. It is
 * opened no wider than needed, or a read lock would make an overlay copy the file up.
 */
static int widen(struct holder *holder, const struct file *file)
{
	bool writable = file_is_writable(file);
	struct lock_range *moved = NULL;
	int fd, err = 0;

	if (holder->fd >= 0 && (holder->writable || !writable))
		return 0;
	fd = backing_reopen(file->fd, writable ? O_RDWR : O_RDONLY);
	/* A file's mode may forbid what its descriptor still allows. */
	if (fd < 0)
		fd = fcntl(file->fd, F_DUPFD_CLOEXEC, 0);
	if (fd < 0)
		return -ENOLCK;
	for (const struct lock_range *range = holder->ranges; range && !err; range = range->next)
		err = range_apply(&moved, fd, range);
	if (err) {
		range_clear(&moved, fd);
		close(fd);
		return -ENOLCK;
	}
	range_clear(&holder->ranges, holder->fd);
	if (holder->fd >= 0)
		close(holder->fd);
	holder->ranges = moved;
	holder->fd = fd;
	holder->writable = writable;
	return 0;
}

static int test(struct lock_request *request)
{
	const struct holder *own = own_holder(request), *other = blocker(request);
	struct flock *obstacle = &request->obstacle;

	*obstacle = range_to_flock(&request->range);
	if (fcntl(own && own->fd >= 0 ? own->fd : request->file->fd, F_OFD_GETLK, obstacle))
		return negative_errno();
	if (other && obstacle->l_type == F_UNLCK)
		*obstacle = range_to_flock(range_conflict(other->ranges, &request->range));
	if (obstacle->l_pid <= 0)
		obstacle->l_pid = other ? other->pid : 0;
	return obstacle->l_type == F_UNLCK ? 0 : -EAGAIN;
}

static int set_range(const struct lock_request *request, struct holder *holder)
{
	int err = blocker(request) ? -EAGAIN : widen(holder, request->file);

	if (!err)
		err = range_apply(&holder->ranges, holder->fd, &request->range);
	if (!err && request->range.type != F_UNLCK) {
		holder->file = request->file;
		holder->pid = request->pid;
	}
	return err == -EACCES ? -EAGAIN : err;
}

/* Gives -EAGAIN if somebody is in the way. */
static int attempt(struct lock_request *request)
{
	struct holder *holder = own_holder(request);
	short type = request->range.type;

	if (request->action == TEST)
		return test(request);
	if (!holder && type == F_UNLCK)
		return 0;
	if (!holder)
		holder = add_holder(request);
	if (!holder)
		return -ENOLCK;
	if (request->action == SET)
		return set_range(request, holder);
	if (type != F_UNLCK)
		return checked(
			flock(request->file->fd, (type == F_RDLCK ? LOCK_SH : LOCK_EX) | LOCK_NB));
	remove_holder(request->file->node, holder);
	return 0;
}

static void reply(const struct lock_request *request, int err)
{
	if (request->action == TEST && (!err || err == -EAGAIN))
		fuse_reply_lock(request->req, &request->obstacle);
	else
		fuse_reply_err(request->req, -err);
}

static void finish(struct lock_request *request, int err)
{
	/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the list holds @request */
	DL_DELETE(waiting, request);
	reply(request, err);
	free(request);
}

/* Tries the requests that wait on @node, or all if that is NULL, oldest first. */
static void retry(const struct node *node)
{
	struct lock_request *request, *next;

	DL_FOREACH_SAFE(waiting, request, next) {
		int err;

		if (node && request->file->node != node)
			continue;
		err = request->blocking && fuse_req_interrupted(request->req) ? -EINTR
									      : attempt(request);
		if (err != -EAGAIN || (!request->blocking && now_ns() >= request->deadline_ns))
			finish(request, err);
	}
}

static void *run_timer(void *unused UNUSED)
{
	pthread_mutex_lock(&mutex);
	while (!stopping) {
		struct timespec pause = timespec_of(RETRY_NS);

		if (!waiting) {
			pthread_cond_wait(&changed, &mutex);
			continue;
		}
		pthread_mutex_unlock(&mutex);
		nanosleep(&pause, NULL);
		pthread_mutex_lock(&mutex);
		retry(NULL);
	}
	pthread_mutex_unlock(&mutex);
	return NULL;
}

/* Whether the chain of owners that @request would wait for leads back to its own. */
static bool would_deadlock(const struct lock_request *request)
{
	const struct lock_request *link = request;

	for (int step = 0; step < DEADLOCK_STEPS && link; step++) {
		const struct holder *holder = blocker(link);

		if (!holder)
			return false;
		if (holder->owner == request->owner)
			return true;
		DL_FOREACH(waiting, link)
			if (link->action == SET && link->blocking && link->owner == holder->owner)
				break;
	}
	return false;
}

/* Read-only files send no FLUSH, so any of them may have been closed. */
static bool may_be_closed(const struct file *file)
{
	return file->flushed || !file_is_writable(file);
}

static bool release_may_help(const struct lock_request *request)
{
	const struct holder *holder;

	if (request->action != SET_WHOLE_FILE) {
		holder = blocker(request);
		return holder && may_be_closed(holder->file);
	}
	LL_FOREACH(request->file->node->holders, holder)
		if (holder->whole_file && !is_own(holder, request) && may_be_closed(holder->file))
			return true;
	return false;
}

/* Returns 0 if a copy of @request now waits. */
static int postpone(const struct lock_request *request)
{
	struct lock_request *copy;

	if (!request->blocking && !release_may_help(request))
		return -EAGAIN;
	if (request->blocking && request->action == SET && would_deadlock(request))
		return -EDEADLK;
	if (!timer_running)
		timer_running = !pthread_create(&timer, NULL, run_timer, NULL);
	copy = timer_running ? malloc(sizeof(*copy)) : NULL;
	if (!copy)
		return -ENOLCK;
	*copy = *request;
	copy->deadline_ns = now_ns() + RELEASE_GRACE_NS;
	DL_APPEND(waiting, copy);
	pthread_cond_signal(&changed);
	return 0;
}

static void submit(struct lock_request *request, fuse_req_t req, const struct fuse_file_info *fi)
{
	bool waits = false;
	int err;

	request->req = req;
	request->file = file_of(fi);
	request->owner = fi->lock_owner;
	pthread_mutex_lock(&mutex);
	err = attempt(request);
	if (err == -EAGAIN) {
		err = postpone(request);
		waits = !err;
	} else if (!err && request->action != TEST && request->range.type != F_WRLCK) {
		retry(request->file->node);
	}
	pthread_mutex_unlock(&mutex);
	if (!waits)
		reply(request, err);
}

void fs_getlk(fuse_req_t req, fuse_ino_t ino UNUSED, struct fuse_file_info *fi, struct flock *lock)
{
	struct lock_request request = { .action = TEST, .range = range_from_flock(lock) };

	submit(&request, req, fi);
}

void fs_setlk(fuse_req_t req, fuse_ino_t ino UNUSED, struct fuse_file_info *fi, struct flock *lock,
	      int blocking)
{
	struct lock_request request = {
		.action = SET,
		.pid = lock->l_pid,
		.range = range_from_flock(lock),
		.blocking = blocking,
	};

	submit(&request, req, fi);
}

void fs_flock(fuse_req_t req, fuse_ino_t ino UNUSED, struct fuse_file_info *fi, int operation)
{
	struct lock_request request = { .action = SET_WHOLE_FILE,
					.blocking = !(operation & LOCK_NB) };

	request.range.type = operation & LOCK_UN   ? F_UNLCK
			     : operation & LOCK_SH ? F_RDLCK
						   : F_WRLCK;
	submit(&request, req, fi);
}

/* Ends the record locks of *@owner or, if that is NULL, all locks tied to @file. */
static void end_locks(struct file *file, const uint64_t *owner)
{
	struct node *node = file->node;
	struct holder *holder, *next;

	if (!node->locked)
		return;
	pthread_mutex_lock(&mutex);
	LL_FOREACH_SAFE(node->holders, holder, next)
		if (owner ? !holder->whole_file && holder->owner == *owner : holder->file == file)
			remove_holder(node, holder);
	retry(node);
	pthread_mutex_unlock(&mutex);
}

void lock_flush(struct file *file, uint64_t owner)
{
	file->flushed = true;
	end_locks(file, &owner);
}

void lock_release(struct file *file)
{
	end_locks(file, NULL);
}

void lock_stop(void)
{
	struct lock_request *request, *next;

	pthread_mutex_lock(&mutex);
	stopping = true;
	DL_FOREACH_SAFE(waiting, request, next)
		finish(request, -ENOTCONN);
	pthread_cond_signal(&changed);
	pthread_mutex_unlock(&mutex);
	if (timer_running)
		pthread_join(timer, NULL);
}
