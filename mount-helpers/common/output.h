/* Figures as people read them, and JSON for programs. */
#ifndef MOUNT_HELPERS_COMMON_OUTPUT_H
#define MOUNT_HELPERS_COMMON_OUTPUT_H

#include <json.h>
#include <stdint.h>

/* Returned by value, so that printf("%s", as_bytes(n).text) needs no buffer. */
struct figure {
	char text[32];
};

struct figure as_bytes(double bytes);		/* "1.50 GiB" */
struct figure as_rate(double bytes, double ns); /* "12.3 GB/s" */
struct figure as_time(double ns);		/* "340 us", "2.5 min" */

static inline const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

/* @amount for each of @units, and 0 if there are none. */
static inline double per(double amount, double units)
{
	return units > 0 ? amount / units : 0;
}

/* Each adds a member to @object. The last two return the new, empty member. */
void json_set_count(struct json_object *object, const char *key, uint64_t value);
void json_set_real(struct json_object *object, const char *key, double value);
void json_set_text(struct json_object *object, const char *key, const char *value);
void json_set_flag(struct json_object *object, const char *key, int value);
struct json_object *json_set_object(struct json_object *object, const char *key);
struct json_object *json_set_array(struct json_object *object, const char *key);

/* Appends an empty object to @array and returns it. */
struct json_object *json_append_object(struct json_object *array);

/* Prints @object on standard output and frees it. */
void json_print(struct json_object *object);

#endif
