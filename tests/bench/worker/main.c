/* The worker's protocol, and the jobs that only answer a question. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <grp.h>
#include <json.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "worker.h"

int backing_dir, mount_dir;

static pthread_mutex_t reply_lock = PTHREAD_MUTEX_INITIALIZER;
static struct json_object *reply;
static atomic_bool failed;
static int reply_fd;
static bool cufile_on_mount;

bool uses(const struct job *job, const char *method)
{
	return !strcmp(job->method, method);
}

bool uses_cufile(const struct job *job)
{
	return uses(job, "cufile") || uses(job, "cufile-batch");
}

int job_directory(const struct job *job)
{
	return uses(job, "gpuiofs") || cufile_on_mount ? mount_dir : backing_dir;
}

int job_open(const struct job *job, const char *name, int flags)
{
	int fd = openat(job_directory(job), name, flags | (job->direct ? O_DIRECT : 0), 0644);

	if (fd < 0)
		die("open %s: %s", name, strerror(errno));
	return fd;
}

void answer(const char *key, double value)
{
	json_object_object_add(reply, key, json_object_new_double(value));
}

void answer_text(const char *key, const char *text)
{
	json_object_object_add(reply, key, json_object_new_string(text));
}

static void record_error(const char *format, va_list args)
{
	char text[512];

	vsnprintf(text, sizeof(text), format, args);
	if (!atomic_exchange(&failed, true))
		answer_text("error", text);
}

void complain(const char *format, ...)
{
	va_list args;

	pthread_mutex_lock(&reply_lock);
	va_start(args, format);
	record_error(format, args);
	va_end(args);
	pthread_mutex_unlock(&reply_lock);
}

bool job_failed(void)
{
	return failed;
}

static void send_reply(void)
{
	dprintf(reply_fd, "%s\n", json_object_to_json_string_ext(reply, JSON_C_TO_STRING_PLAIN));
}

static _Noreturn void reply_and_exit(void)
{
	answer("fatal", 1);
	send_reply();
	_exit(1);
}

void die(const char *format, ...)
{
	va_list args;

	pthread_mutex_lock(&reply_lock);
	va_start(args, format);
	record_error(format, args);
	va_end(args);
	reply_and_exit();
}

void skip(const char *format, ...)
{
	va_list args;

	pthread_mutex_lock(&reply_lock);
	if (!failed)
		answer("skipped", 1);
	va_start(args, format);
	record_error(format, args);
	va_end(args);
	reply_and_exit();
}

void *must_calloc(size_t count, size_t size)
{
	void *ptr = calloc(count, size);

	if (!ptr)
		die("out of memory");
	return ptr;
}

static void job_status(const struct job *job UNUSED)
{
	static struct gpuiofs_ioc_stats stats;
	uint64_t staging = 0, pinned = 0;
	size_t available, total;

	gpu_enter();
	mount_stats(&stats);
	GPU(cuMemGetInfo_v2, &available, &total);
	for (unsigned i = 0; i < stats.engine_count; i++) {
		staging += stats.engines[i].staging_bytes;
		pinned += stats.engines[i].pinned_bytes;
	}
	answer("gpu_used", total - available);
	answer("engines", stats.engine_count);
	answer("staging", staging);
	answer("pinned", pinned);
	answer("mount_cpu_s", stats.cpu_ns / 1e9);
}

/* Which build's library is being measured. */
static void job_library(const struct job *job UNUSED)
{
	answer_text("path", library_of(dlsym(RTLD_NEXT, "gpuiofs_read")));
}

static void job_prepare(const struct job *job)
{
	buffer_for(job, job->size);
}

static void job_release(const struct job *job UNUSED)
{
	buffers_unregister();
}

/* The rate of the kernels when nothing else runs. */
static void job_rest(const struct job *job)
{
	measure_begin(job);
	usleep(job->millis * 1000);
	measure_end(job, 0, 0);
}

static const struct {
	const char *name;
	void (*run)(const struct job *job);
} jobs[] = {
	{ "make", job_make },
	{ "make-samples", job_make_samples },
	{ "cache", job_cache },
	{ "cache-samples", job_cache_samples },
	{ "evict", job_evict },
	{ "unpin", job_unpin },
	{ "status", job_status },
	{ "prepare", job_prepare },
	{ "release", job_release },
	{ "rest", job_rest },
	{ "link", job_link },
	{ "read", job_read },
	{ "write", job_write },
	{ "ranges", job_ranges },
	{ "latency", job_latency },
	{ "samples", job_samples },
	{ "chunks", job_chunks },
	{ "warm", job_warm },
	{ "library", job_library },
	{ "which-gpu", job_which_gpu },
	{ "which-cufile", job_which_cufile },
};

static void set_field(struct job *job, const char *key, const char *value)
{
	const struct {
		const char *key;
		const char **text;
		uint64_t *number;
	} fields[] = {
		{ "method", &job->method, NULL },	{ "file", &job->file, NULL },
		{ "memory", &job->memory, NULL },	{ "size", NULL, &job->size },
		{ "offset", NULL, &job->offset },	{ "count", NULL, &job->count },
		{ "batch", NULL, &job->batch },		{ "threads", NULL, &job->threads },
		{ "chunk", NULL, &job->chunk },		{ "direct", NULL, &job->direct },
		{ "daemon", NULL, &job->daemon },	{ "registered", NULL, &job->registered },
		{ "allocate", NULL, &job->allocate },	{ "spin", NULL, &job->spin },
		{ "busy", NULL, &job->busy },		{ "millis", NULL, &job->millis },
		{ "unchecked", NULL, &job->unchecked }, { "piecewise", NULL, &job->piecewise },
	};

	for (size_t i = 0; value && i < ARRAY_SIZE(fields); i++) {
		if (strcmp(key, fields[i].key) != 0)
			continue;
		if (fields[i].text)
			*fields[i].text = value;
		else
			*fields[i].number = strtoull(value, NULL, 10);
		return;
	}
	die("unknown setting %s", key);
}

static void run_line(char *line)
{
	struct job job = { .method = "", .file = "", .memory = "device", .threads = 1 };
	const char *name = strsep(&line, " ");

	while (line) {
		char *value = strsep(&line, " ");
		const char *key = strsep(&value, "=");

		set_field(&job, key, value);
	}
	if (!job.threads || job.threads > MAX_THREADS)
		die("threads must be from 1 to %d", MAX_THREADS);
	for (size_t i = 0; i < ARRAY_SIZE(jobs); i++) {
		if (!strcmp(name, jobs[i].name)) {
			jobs[i].run(&job);
			return;
		}
	}
	die("unknown job %s", name);
}

/* AMD's device nodes are usually open only to a group, such as render. Root's is left out. */
static int join_gpu_groups(void)
{
	gid_t groups[256];
	size_t count = 0;
	struct stat status;
	glob_t nodes;

	if (on_hip && !glob("/dev/{kfd,dri/renderD*}", GLOB_BRACE, NULL, &nodes)) {
		for (size_t i = 0; i < nodes.gl_pathc && count < ARRAY_SIZE(groups); i++)
			if (!stat(nodes.gl_pathv[i], &status) && status.st_gid)
				groups[count++] = status.st_gid;
		globfree(&nodes);
	}
	return setgroups(count, groups);
}

/* Done here and not by gpu.py, because that user may be unable to reach this program. */
static void become(uid_t uid)
{
	gpu_runtime();
	if (join_gpu_groups() || setgid(uid) || setuid(uid) || prctl(PR_SET_DUMPABLE, 1))
		die("cannot become user %u: %s", uid, strerror(errno));
}

int main(int argc, char **argv)
{
	char line[1024];

	if (argc != 7) {
		fprintf(stderr,
			"usage: %s BACKING MOUNT UID LIBCUFILE backing|mount cuda|hip\n"
			"This program is run by tests/bench/gpu.py.\n",
			argv[0]);
		return 2;
	}
	/* Vendor libraries print to standard output. */
	reply_fd = dup(STDOUT_FILENO);
	dup2(STDERR_FILENO, STDOUT_FILENO);
	reply = json_object_new_object();

	backing_dir = open(argv[1], O_RDONLY | O_DIRECTORY);
	mount_dir = open(argv[2], O_RDONLY | O_DIRECTORY);
	if (backing_dir < 0 || mount_dir < 0)
		die("cannot open %s and %s: %s", argv[1], argv[2], strerror(errno));
	on_hip = !strcmp(argv[6], "hip");
	if (strtoul(argv[3], NULL, 10) != getuid())
		become(strtoul(argv[3], NULL, 10));
	cufile_library = argv[4];
	cufile_on_mount = !strcmp(argv[5], "mount");

	while (fgets(line, sizeof(line), stdin)) {
		line[strcspn(line, "\n")] = '\0';
		run_line(line);
		send_reply();
		json_object_put(reply);
		reply = json_object_new_object();
		failed = false;
	}
	buffers_unregister();
	/* The vendors' exit handlers take long and prove nothing. */
	_exit(0);
}
