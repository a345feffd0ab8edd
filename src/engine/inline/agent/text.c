/* The little of <string.h>  that the agent needs. */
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
