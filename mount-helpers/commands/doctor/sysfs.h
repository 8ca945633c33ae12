/* Reads /sys, /proc and /boot, or the made-up tree that a test puts in their place. */
#ifndef MOUNT_HELPERS_COMMANDS_DOCTOR_SYSFS_H
#define MOUNT_HELPERS_COMMANDS_DOCTOR_SYSFS_H

#include <stdbool.h>
#include <stdio.h>

#define SYSFS_LINE 256

/* NULL if it cannot be opened. */
FILE *sysfs_open(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Gives the first line, without its end, of @file, which may be NULL, and closes it. */
bool sysfs_line(FILE *file, char line[SYSFS_LINE]);

/* The number, decimal or hexadecimal, that @file holds, else @otherwise. Closes it. */
long long sysfs_number(FILE *file, long long otherwise);

/* 1 if a line of @file holds @text, 0 if none does, -1 if @file is NULL. Closes it. */
int sysfs_holds(FILE *file, const char *text);

#endif
