#include "mount-helpers/common/output.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpuio/util/base.h"
#include "mount-helpers/common/cli.h"
#include "mount-helpers/common/text.h"

struct unit {
	const char *name;
	double size;
};

/* Three digits, in the largest unit that @value reaches. */
static struct figure in_units(double value, const struct unit *units, size_t count)
{
	struct figure figure;
	size_t i = 0;
	int decimals;

	while (i + 1 < count && value >= units[i + 1].size)
		i++;
	value /= units[i].size;
	decimals = units[i].size == 1 ? 0 : (value < 100) + (value < 10);
	snprintf(figure.text, sizeof(figure.text), "%.*f %s", decimals, value, units[i].name);
	return figure;
}

struct figure as_bytes(double bytes)
{
	static const struct unit units[] = {
		{ "B", 1 },	   { "KiB", 0x1p10 }, { "MiB", 0x1p20 },
		{ "GiB", 0x1p30 }, { "TiB", 0x1p40 },
	};

	return in_units(bytes, units, ARRAY_SIZE(units));
}

struct figure as_rate(double bytes, double ns)
{
	static const struct unit units[] = {
		{ "B/s", 1 }, { "kB/s", 1e3 }, { "MB/s", 1e6 }, { "GB/s", 1e9 }
	};

	return in_units(per(bytes, ns) * 1e9, units, ARRAY_SIZE(units));
}

struct figure as_time(double ns)
{
	static const struct unit units[] = {
		{ "ns", 1 },	 { "us", 1e3 },	  { "ms", 1e6 },       { "s", 1e9 },
		{ "min", 60e9 }, { "h", 3600e9 }, { "days", 86400e9 },
	};

	return in_units(ns, units, ARRAY_SIZE(units));
}

void json_set_count(struct json_object *object, const char *key, uint64_t value)
{
	json_object_object_add(object, key, json_object_new_uint64(value));
}

void json_set_real(struct json_object *object, const char *key, double value)
{
	char text[32];

	snprintf(text, sizeof(text), "%.9g", value);
	json_object_object_add(object, key, json_object_new_double_s(value, text));
}

void json_set_text(struct json_object *object, const char *key, const char *value)
{
	char *text = make_utf8(must(strdup(value)));

	json_object_object_add(object, key, json_object_new_string(text));
	free(text);
}

void json_set_flag(struct json_object *object, const char *key, int value)
{
	json_object_object_add(object, key, json_object_new_boolean(value));
}

struct json_object *json_set_object(struct json_object *object, const char *key)
{
	struct json_object *member = json_object_new_object();

	json_object_object_add(object, key, member);
	return member;
}

struct json_object *json_set_array(struct json_object *object, const char *key)
{
	struct json_object *member = json_object_new_array();

	json_object_object_add(object, key, member);
	return member;
}

struct json_object *json_append_object(struct json_object *array)
{
	struct json_object *element = json_object_new_object();

	json_object_array_add(array, element);
	return element;
}

void json_print(struct json_object *object)
{
	puts(json_object_to_json_string_ext(object, JSON_C_TO_STRING_PRETTY |
							    JSON_C_TO_STRING_SPACED |
							    JSON_C_TO_STRING_NOSLASHESCAPE));
	json_object_put(object);
}
