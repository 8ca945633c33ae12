#include "gpuio/client/transfer.h"

#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "gpuio/client/dispatch.h"
#include "gpuio/client/report.h"
#include "gpuio/client/sort.h"

int check_request(const struct gpuiofs_request *request, unsigned known_flags)
{
	if (request->op != GPUIOFS_OP_READ && request->op != GPUIOFS_OP_WRITE)
		return fail(-EINVAL, "operation %u is unknown", request->op);
	return check_flags(request->flags, known_flags);
}

static struct range range_of(struct batch *batch, size_t index, void *ptr, size_t size,
			     off_t offset)
{
	struct range range = { .ptr = ptr, .offset = offset, .size = size, .index = index };
	int err = check_offset(size, offset);

	if (err)
		range.error = batch_fail(batch, err);
	return range;
}

/* Also adds the range to the batch's report. */
static ssize_t result_of(struct batch *batch, const struct range *range)
{
	batch->report.done += range->done;
	return range->error ?: (ssize_t)range->done;
}

/* The error message is that of whichever range failed first in time. */
static int explain(const struct batch *batch, size_t index, int err)
{
	if (err == batch->error)
		return fail(err, "%s", batch->message);
	return fail_because(err, "range %zu failed", index);
}

static int move_ranges(struct batch *batch, struct gpuiofs_range *ranges, size_t count)
{
	struct range only, *all = count > 1 ? reallocarray(NULL, count, sizeof(*all)) : &only;
	struct sort_key *order = NULL;
	int err = all ? sort_addresses(&ranges->ptr, sizeof(*ranges), count, &order)
		      : out_of_memory();

	if (!err) {
		for (size_t i = 0; i < count; i++) {
			size_t index = order ? order[i].index : i;
			const struct gpuiofs_range *range = &ranges[index];

			all[i] = range_of(batch, index, range->ptr, range->size, range->offset);
		}
		dispatch(batch, all, count);
		for (size_t i = 0; i < count; i++)
			ranges[all[i].index].result = result_of(batch, &all[i]);
	}
	free(order);
	if (all != &only)
		free(all);
	return err;
}

ssize_t transfer_vector(struct file *file, bool write, struct gpuiofs_range *ranges, size_t count,
			unsigned flags)
{
	struct batch batch = { .file = file, .write = write, .flags = flags | file->flags };
	int err = file_check_access(file, write);

	if (!err && count)
		err = move_ranges(&batch, ranges, count);
	report_publish(&batch.report);
	for (size_t i = 0; i < count && err; i++)
		ranges[i].result = err;
	for (size_t i = 0; i < count && !err && batch.error; i++)
		if (ranges[i].result < 0)
			err = explain(&batch, i, ranges[i].result);
	return err ?: (ssize_t)batch.report.done;
}

static ssize_t vector(struct gpuiofs_file *handle, bool write, struct gpuiofs_range *ranges,
		      size_t count, unsigned flags)
{
	DEFER_CANCELLATION();
	struct file *file;
	ssize_t ret;

	if (!ranges && count)
		ret = fail(-EINVAL, "the list of ranges is NULL");
	else
		ret = check_flags(flags, REQUIRE_FLAGS) ?: file_get(handle, &file);
	if (ret) {
		for (size_t i = 0; ranges && i < count; i++)
			ranges[i].result = ret;
		report_publish(&(struct gpuiofs_report){ 0 });
		return ret;
	}
	ret = transfer_vector(file, write, ranges, count, flags);
	file_put(file);
	return ret;
}

ssize_t gpuiofs_read(struct gpuiofs_file *file, void *dst, size_t size, off_t offset)
{
	return vector(file, false, &(struct gpuiofs_range){ dst, size, offset, 0 }, 1, 0);
}

ssize_t gpuiofs_write(struct gpuiofs_file *file, const void *src, size_t size, off_t offset)
{
	return vector(file, true, &(struct gpuiofs_range){ (void *)src, size, offset, 0 }, 1, 0);
}

ssize_t gpuiofs_readv(struct gpuiofs_file *file, struct gpuiofs_range *ranges, size_t count,
		      unsigned flags)
{
	return vector(file, false, ranges, count, flags);
}

ssize_t gpuiofs_writev(struct gpuiofs_file *file, struct gpuiofs_range *ranges, size_t count,
		       unsigned flags)
{
	return vector(file, true, ranges, count, flags);
}

static struct range named_range_of(struct batch *batch, size_t index,
				   const struct gpuiofs_named *file)
{
	struct range range = range_of(batch, index, file->ptr, file->size, file->offset);

	range.name = file->name;
	if (!file->name)
		range.error =
			batch_fail(batch, fail(-EINVAL, "the name of file %zu is NULL", index));
	else if (strnlen(file->name, PATH_MAX) == PATH_MAX)
		range.error = batch_fail(
			batch, fail(-ENAMETOOLONG, "the name of file %zu is too long", index));
	return range;
}

static ssize_t read_named(struct batch *batch, struct gpuiofs_named *files, size_t count)
{
	struct range *all = reallocarray(NULL, count, sizeof(*all));
	struct sort_key *order;
	ssize_t read =
		all ? sort_addresses(&files->ptr, sizeof(*files), count, &order) : out_of_memory();

	if (read < 0) {
		free(all);
		return read;
	}
	for (size_t i = 0; i < count; i++) {
		size_t index = order ? order[i].index : i;

		all[i] = named_range_of(batch, index, &files[index]);
	}
	free(order);
	dispatch(batch, all, count);
	for (size_t i = 0; i < count; i++) {
		files[all[i].index].result = result_of(batch, &all[i]);
		files[all[i].index].file_size = all[i].file_size;
		read += !all[i].error;
	}
	free(all);
	if (batch->error)
		error_record("%s", batch->message);
	return read;
}

static ssize_t read_in(int dirfd, struct gpuiofs_named *files, size_t count, struct batch *batch)
{
	/* Neither of these takes an ioctl. Without the right to read it, the names open here. */
	bool reopens = dirfd == AT_FDCWD || MAX(fcntl(dirfd, F_GETFL), 0) & O_PATH;
	int own = reopens ? openat(dirfd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
	struct stat st;
	ssize_t ret;

	if (own < 0 && dirfd == AT_FDCWD && (own = open(".", O_PATH | O_CLOEXEC)) < 0)
		return fail_errno("cannot open the current directory");
	ret = file_describe(own >= 0 ? own : dirfd, batch->file, &st);
	if (!ret && !S_ISDIR(st.st_mode))
		ret = fail(-ENOTDIR, "descriptor %d is not a directory", dirfd);
	if (!ret && count)
		ret = read_named(batch, files, count);
	if (own >= 0)
		close(own);
	return ret;
}

ssize_t gpuiofs_read_files(int dirfd, struct gpuiofs_named *files, size_t count, unsigned flags)
{
	DEFER_CANCELLATION();
	struct file directory;
	struct batch batch = { .file = &directory, .named = true, .flags = flags };
	ssize_t ret = check_flags(flags, GPUIOFS_REQUIRE_DAEMON);

	if (!ret && !files && count)
		ret = fail(-EINVAL, "the list of files is NULL");
	if (!ret)
		ret = read_in(dirfd, files, count, &batch);
	for (size_t i = 0; ret < 0 && files && i < count; i++) {
		files[i].result = ret;
		files[i].file_size = 0;
	}
	report_publish(&batch.report);
	return ret;
}
