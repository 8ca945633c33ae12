/* What the doctor's checks find: printed as it comes, or collected as JSON. */
#ifndef MOUNT_HELPERS_COMMANDS_DOCTOR_FINDINGS_H
#define MOUNT_HELPERS_COMMANDS_DOCTOR_FINDINGS_H

#include <stdbool.h>

enum verdict {
	FINE,
	NOTE,	 /* as expected on such a machine, but something faster exists */
	WARNING, /* works, but slower than it should */
	BROKEN,
};

/* Before the first finding. */
void findings_use_json(void);

/* Findings that follow are about @subject, until the next call. */
void about(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* @check is a short fixed name. @advice, which says what to do, may be NULL. */
void finding(enum verdict verdict, const char *check, const char *advice, const char *format, ...)
	__attribute__((format(printf, 4, 5)));

/* Prints the JSON or the totals, and returns whether nothing is broken. */
bool findings_finish(void);

#endif
