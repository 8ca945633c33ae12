/* A file's name may hold any bytes, and other users choose them. Both of these return @text. */
#ifndef MOUNT_HELPERS_COMMON_TEXT_H
#define MOUNT_HELPERS_COMMON_TEXT_H

/* Replaces each byte that is not UTF-8 with '?'. */
char *make_utf8(char *text);

/* Also those of control characters, for a terminal. */
char *make_printable(char *text);

#endif
