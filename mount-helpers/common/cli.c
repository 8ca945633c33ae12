#include "mount-helpers/common/cli.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "gpuio/device/device.h"
#include "gpuio/util/base.h"
#include "gpuio/util/error.h"
#include "gpuio/util/quantity.h"
#include "mount-helpers/common/text.h"

static const struct syntax *current;
static int option_index;

static void print_error_list(const char *format, va_list arguments)
{
	char text[2 * PATH_MAX];

	vsnprintf(text, sizeof(text), format, arguments);
	fflush(stdout);
	fprintf(stderr, "gpuiofs: %s\n", make_printable(text));
}

void print_error(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print_error_list(format, arguments);
	va_end(arguments);
}

int command_failed(void)
{
	print_error("%s", error_text());
	return EXIT_FAILURE;
}

void *must(void *allocation)
{
	if (allocation)
		return allocation;
	print_error("out of memory");
	exit(EXIT_FAILURE);
}

void usage_error(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print_error_list(format, arguments);
	va_end(arguments);
	fprintf(stderr, "%.*s\nAdd --help for more.\n", (int)strcspn(current->help, "\n"),
		current->help);
	exit(EXIT_USAGE);
}

int next_option(int argc, char **argv, const struct syntax *syntax)
{
	int option = getopt_long(argc, argv, syntax->letters, syntax->options, &option_index);

	current = syntax;
	if (option == 'h') {
		fputs(syntax->help, stdout);
		exit(EXIT_SUCCESS);
	}
	if (option == ':')
		usage_error("%s needs a value", argv[optind - 1]);
	if (option == '?' && optopt && strncmp(argv[optind - 1], "--", 2) != 0)
		usage_error("unknown option '-%c'", optopt);
	if (option == '?')
		usage_error("unknown option '%s'", argv[optind - 1]);
	return option;
}

static const char *option_name(void)
{
	return current->options[option_index].name;
}

uint64_t size_argument(uint64_t least)
{
	uint64_t size;

	if (!parse_size(optarg, &size) || size < least)
		usage_error("--%s needs a size such as 512M or 8G, of at least %zuK, not '%s'",
			    option_name(), (size_t)least / KIB, optarg);
	return align_down(size, 4 * KIB);
}

uint64_t duration_argument_ns(void)
{
	uint64_t milliseconds;

	if (!parse_duration(optarg, &milliseconds) || !milliseconds)
		usage_error("--%s needs a time such as 250ms or 5s, not '%s'", option_name(),
			    optarg);
	return milliseconds * NS_PER_MS;
}

unsigned count_argument(unsigned most)
{
	char *end;
	unsigned long count = strtoul(optarg, &end, 10);

	if (*end || !count || count > most)
		usage_error("--%s needs a number from 1 to %u, not '%s'", option_name(), most,
			    optarg);
	return count;
}

struct device *device_argument(const char *name)
{
	struct device *device;
	int err = device_parse(name, &device);

	if (err == -EINVAL)
		usage_error("%s", error_text());
	if (err)
		exit(command_failed());
	return device;
}
