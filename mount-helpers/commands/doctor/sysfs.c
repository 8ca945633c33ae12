#include "mount-helpers/commands/doctor/sysfs.h"

#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "gpuio/util/numa.h"

FILE *sysfs_open(const char *format, ...)
{
	char path[2 * PATH_MAX];
	int length = snprintf(path, sizeof(path), "%.*s", PATH_MAX, system_root());
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(path + length, sizeof(path) - length, format, arguments);
	va_end(arguments);
	return fopen(path, "re");
}

bool sysfs_line(FILE *file, char line[SYSFS_LINE])
{
	if (!file || !fgets(line, SYSFS_LINE, file))
		line[0] = '\0';
	if (file)
		fclose(file);
	line[strcspn(line, "\n")] = '\0';
	return line[0];
}

long long sysfs_number(FILE *file, long long otherwise)
{
	char line[SYSFS_LINE], *end;
	long long number;

	sysfs_line(file, line);
	number = strtoll(line, &end, 0);
	return end == line ? otherwise : number;
}

int sysfs_holds(FILE *file, const char *text)
{
	char line[SYSFS_LINE];
	bool found = false;

	if (!file)
		return -1;
	while (!found && fgets(line, sizeof(line), file))
		found = strstr(line, text);
	fclose(file);
	return found;
}
