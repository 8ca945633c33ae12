/* What is cuFile's alone. Its error strings are inline in NVIDIA's header. */
#include <limits.h>

#include "gpuio/compat/context.h"
#include "gpuio/compat/cufile_abi.h"
#include "gpuio/compat/parameters.h"
#include "gpuio/compat/stats.h"

hipFileError_t cuFileDriverClose_v2(void)
{
	return cuFileDriverClose();
}

hipFileError_t cuFileGetVersion(int *version)
{
	if (!version)
		return status(hipFileInvalidValue);
	*version = 1000 * CUFILE_MAJOR + 10 * CUFILE_MINOR;
	return status(hipFileSuccess);
}

hipFileError_t cuFileDriverGetProperties(struct cufile_properties *props)
{
	hipFileDriverProps_t wide = parameters_properties();

	if (!props)
		return status(hipFileInvalidValue);
	/* Clients take a version of 0.0 to mean that cuFile is not worth calling. */
	*props = (struct cufile_properties){
		.nvfs = { CUFILE_MAJOR, CUFILE_MINOR, wide.nvfs.poll_thresh_size,
			  wide.nvfs.max_direct_io_size, wide.nvfs.driver_status_flags,
			  wide.nvfs.driver_control_flags },
		.fflags = wide.feature_flags,
		.max_device_cache_size = MIN(wide.max_device_cache_size, UINT_MAX),
		.per_buffer_cache_size = MIN(wide.per_buffer_cache_size, UINT_MAX),
		.max_device_pinned_mem_size = MIN(wide.max_device_pinned_mem_size, UINT_MAX),
		.max_batch_io_size = wide.max_batch_io_count,
		.max_batch_io_timeout_msecs = wide.max_batch_io_timeout_msecs,
	};
	return status(hipFileSuccess);
}

hipFileError_t cuFileGetParameterMinMaxValue(hipFileSizeTConfigParameter_t param, size_t *min,
					     size_t *max)
{
	return status(parameters_limits(param, min, max));
}

hipFileError_t cuFileGetParameterPosixPoolSlabArray(size_t *kib, size_t *counts, int len)
{
	return status(parameters_get_slabs(kib, counts, len));
}

hipFileError_t cuFileSetParameterPosixPoolSlabArray(const size_t *kib, const size_t *counts,
						    int len)
{
	return status(parameters_set_slabs(kib, counts, len));
}

hipFileError_t cuFileGetBARSizeInKB(int gpu, const size_t *kib)
{
	return status(gpu < 0 || !kib ? hipFileInvalidValue : hipFilePlatformNotSupported);
}

hipFileError_t cuFileSetStatsLevel(int level)
{
	if (level < 0 || level > STATS_LEVEL_MAX)
		return status(hipFileInvalidValue);
	stats_set_level(level);
	return status(hipFileSuccess);
}

hipFileError_t cuFileGetStatsLevel(int *level)
{
	if (!level)
		return status(hipFileInvalidValue);
	*level = stats_level();
	return status(hipFileSuccess);
}

static hipFileError_t pause_stats(bool pause)
{
	if (!driver_is_open())
		return status(hipFileDriverNotInitialized);
	stats_pause(pause);
	return status(hipFileSuccess);
}

hipFileError_t cuFileStatsStart(void)
{
	return pause_stats(false);
}

hipFileError_t cuFileStatsStop(void)
{
	return pause_stats(true);
}

hipFileError_t cuFileStatsReset(void)
{
	if (!driver_is_open())
		return status(hipFileDriverNotInitialized);
	stats_reset();
	return status(hipFileSuccess);
}

static hipFileError_t get_stats(int level, void *out, size_t size)
{
	if (out && !driver_is_open())
		return status(hipFileDriverNotInitialized);
	if (!out || stats_level() < level)
		return status(hipFileInvalidValue);
	stats_get(out, size);
	return status(hipFileSuccess);
}

hipFileError_t cuFileGetStatsL1(hipFileStatsLevel1_t *stats)
{
	return get_stats(1, stats, sizeof(*stats));
}

hipFileError_t cuFileGetStatsL2(hipFileStatsLevel2_t *stats)
{
	return get_stats(2, stats, sizeof(*stats));
}

hipFileError_t cuFileGetStatsL3(hipFileStatsLevel3_t *stats)
{
	return get_stats(3, stats, sizeof(*stats));
}
