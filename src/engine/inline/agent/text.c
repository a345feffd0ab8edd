/* The little of <string.h> and <stdio.h> that the agent needs. */
#include "agent.h"

/* The compiler calls these two of its own accord, after it has dropped what seems unused. */
__attribute__((used)) void *memcpy(void *to, const void *from, size_t size)
{
	copy_bytes(to, from, size);
	return to;
}

__attribute__((used)) void *memset(void *to, int byte, size_t size)
{
	fill_bytes(to, byte, size);
	return to;
}

size_t text_length(const char *text)
{
	size_t length = 0;

	while (text[length])
		length++;
	return length;
}

const char *text_after(const char *text, const char *prefix)
{
	while (*prefix)
		if (*text++ != *prefix++)
			return NULL;
	return text;
}

bool text_holds(const char *text, const char *part)
{
	for (; *text; text++)
		if (text_after(text, part))
			return true;
	return false;
}

char *put_text(char *end, const char *text)
{
	while (*text)
		*end++ = *text++;
	*end = '\0';
	return end;
}

char *put_number(char *end, unsigned number)
{
	unsigned power = 1;

	while (number / power >= 10)
		power *= 10;
	for (; power; power /= 10)
		*end++ = (char)('0' + number / power % 10);
	*end = '\0';
	return end;
}

char *put_hex(char *end, const void *bytes, size_t size)
{
	static const char digits[] = "0123456789abcdef";

	for (const uint8_t *byte = bytes; size--; byte++) {
		*end++ = digits[*byte >> 4];
		*end++ = digits[*byte & 15];
	}
	*end = '\0';
	return end;
}

unsigned take_number(const char **text)
{
	unsigned number = 0;

	while (**text >= '0' && **text <= '9')
		number = number * 10 + (*(*text)++ - '0');
	*text += **text == ',';
	return number;
}

static unsigned hex_digit(char digit)
{
	return digit <= '9' ? digit - '0' : digit - 'a' + 10;
}

bool take_hex(const char **text, void *bytes, size_t size)
{
	for (uint8_t *byte = bytes; size--; *text += 2) {
		if (!(*text)[0] || !(*text)[1])
			return false;
		*byte++ = hex_digit((*text)[0]) << 4 | hex_digit((*text)[1]);
	}
	*text += **text == ',';
	return true;
}
