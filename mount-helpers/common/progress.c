#include "mount-helpers/common/progress.h"

#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "gpuio/util/base.h"
#include "mount-helpers/common/output.h"

#define REDRAW_NS    (100 * NS_PER_MS)
#define BAR_MAX	     40
#define TEXT_COLUMNS 48

static uint64_t drawn_ns; /* 0 while the bar is not on the screen */

void progress_show(uint64_t done, uint64_t total, uint64_t elapsed_ns)
{
	double fraction = MIN(per(done, total), 1);
	char bar[BAR_MAX + 1] = "";
	struct winsize window;
	int width;

	if ((drawn_ns && now_ns() - drawn_ns < REDRAW_NS) || !isatty(STDERR_FILENO))
		return;
	if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) || !window.ws_col)
		window.ws_col = 80;
	width = MIN(window.ws_col - TEXT_COLUMNS, BAR_MAX);
	if (width > 0) {
		memset(bar, '#', (size_t)(fraction * width));
		fprintf(stderr, "\r[%-*s] %3.0f%%  %s of %s  %s\033[K", width, bar, 100 * fraction,
			as_bytes(done).text, as_bytes(total).text, as_rate(done, elapsed_ns).text);
	} else {
		fprintf(stderr, "\r%3.0f%%\033[K", 100 * fraction);
	}
	drawn_ns = now_ns();
}

void progress_hide(void)
{
	if (drawn_ns)
		fputs("\r\033[K", stderr);
	drawn_ns = 0;
}
