#include "mount-helpers/commands/doctor/findings.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

#include "mount-helpers/common/output.h"
#include "mount-helpers/common/text.h"

static const char *const verdict_names[] = { "ok", "note", "warning", "broken" };

static struct json_object *report, *findings; /* NULL unless reporting as JSON */
static char subject[PATH_MAX];
static bool subject_is_new;
static unsigned counts[BROKEN + 1];

void findings_use_json(void)
{
	report = json_object_new_object();
	findings = json_set_array(report, "findings");
}

void about(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(subject, sizeof(subject), format, arguments);
	va_end(arguments);
	subject_is_new = true;
}

void finding(enum verdict verdict, const char *check, const char *advice, const char *format, ...)
{
	char text[2 * PATH_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	counts[verdict]++;
	if (findings) {
		struct json_object *object = json_append_object(findings);

		json_set_text(object, "subject", subject);
		json_set_text(object, "check", check);
		json_set_text(object, "verdict", verdict_names[verdict]);
		json_set_text(object, "text", text);
		if (advice)
			json_set_text(object, "advice", advice);
		return;
	}
	if (subject_is_new)
		printf("%s\n", make_printable(subject));
	subject_is_new = false;
	printf("  %-8s%-14s%s\n", verdict_names[verdict], check, make_printable(text));
	if (advice)
		printf("%24s%s\n", "", advice);
	/* The next check may hang in a driver. */
	fflush(stdout);
}

bool findings_finish(void)
{
	if (report) {
		json_set_flag(report, "ok", !counts[BROKEN]);
		json_print(report);
	} else {
		printf("\n%u broken, %u warning%s\n", counts[BROKEN], counts[WARNING],
		       plural(counts[WARNING]));
	}
	return !counts[BROKEN];
}
