/* Calls libc's IFUNCs, and both versions of a versioned function, known numbers of times. */
#include "workload.h"

#ifdef __x86_64__
__asm__(".symver old_realpath, realpath@GLIBC_2.2.5");
#else
__asm__(".symver old_realpath, realpath@GLIBC_2.17");
#endif
char *old_realpath(const char *path, char *resolved);

static size_t (*volatile measure)(const char *) = strlen;
static void *(*volatile copy)(void *, const void *, size_t) = memcpy;
static void *(*volatile fill)(void *, int, size_t) = memset;
static char text[8192];

GATED int strings(void)
{
	size_t total = 0;

	for (int i = 0; i < 100; i++) {
		size_t size = (size_t)i * 40;

		fill(text, 'a' + i % 26, size);
		copy(text + 4096, text, size);
		total += measure(text + 4096);
	}
	return total != 40 * 99 * 100 / 2;
}

GATED int paths(void)
{
	int failed = !old_realpath("/", text);

	for (int i = 0; i < 2; i++)
		failed |= !realpath("/", text);
	return failed;
}

int main(void)
{
	return strings() | paths();
}
