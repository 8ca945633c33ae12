#include "mount-helpers/common/text.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The length of the UTF-8 character at @text, or 0 if it is malformed. */
static size_t character_length(const unsigned char *text)
{
	static const uint32_t least[] = { 0, 0, 0x80, 0x800, 0x10000 };
	size_t length = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
	uint32_t code = text[0] & 0xff >> length;

	if (text[0] < 0xc0)
		return text[0] < 0x80;
	for (size_t i = 1; i < length; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (text[i] & 0x3f);
	}
	return code >= least[length] && code <= 0x10ffff && code >> 11 != 0x1b ? length : 0;
}

static bool is_control(const unsigned char *character)
{
	return character[0] < ' ' || character[0] == 0x7f ||
	       (character[0] == 0xc2 && character[1] < 0xa0);
}

static char *replace(char *text, bool controls)
{
	for (unsigned char *at = (unsigned char *)text; *at;) {
		size_t length = character_length(at);

		if (!length || (controls && is_control(at)))
			*at++ = '?';
		else
			at += length;
	}
	return text;
}

char *make_utf8(char *text)
{
	return replace(text, false);
}

char *make_printable(char *text)
{
	return replace(text, true);
}
