/*
 * String functions whose paths depend on neither the CPU nor an address, unlike glibc's. A program
 * that includes this gives them to its libraries too. Build it with -fno-builtin.
 * The parameters have the names of libc's declarations.
 */
#pragma once

#include <stddef.h>

void *memmove(void *dest, const void *src, size_t n)
{
	volatile char *target = dest;
	const char *source = src;

	if ((size_t)(target - source) >= n)
		for (size_t i = 0; i < n; i++)
			target[i] = source[i];
	else
		while (n--)
			target[n] = source[n];
	return dest;
}

void *memcpy(void *dest, const void *src, size_t n)
{
	return memmove(dest, src, n);
}

void *__memcpy_chk(void *dest, const void *src, size_t n, size_t room) /* NOLINT */
{
	return memmove(dest, src, n);
}

void *memset(void *s, int c, size_t n)
{
	while (n--)
		((volatile char *)s)[n] = (char)c;
	return s;
}

void *__memset_chk(void *s, int c, size_t n, size_t room) /* NOLINT */
{
	return memset(s, c, n);
}

int memcmp(const void *s1, const void *s2, size_t n)
{
	for (const volatile unsigned char *a = s1, *b = s2; n--; a++, b++)
		if (*a != *b)
			return *a - *b;
	return 0;
}

int strncmp(const char *s1, const char *s2, size_t n)
{
	while (n && *s1 && *s1 == *s2)
		s1++, s2++, n--;
	return n ? (unsigned char)*s1 - (unsigned char)*s2 : 0;
}

int strcmp(const char *s1, const char *s2)
{
	return strncmp(s1, s2, (size_t)-1);
}

size_t strlen(const char *s)
{
	size_t length = 0;

	while (((const volatile char *)s)[length])
		length++;
	return length;
}

char *strchrnul(const char *s, int c)
{
	while (*s && *(const volatile char *)s != (char)c)
		s++;
	return (char *)s;
}

char *strrchr(const char *s, int c)
{
	for (size_t at = strlen(s) + 1; at--;)
		if (((const volatile char *)s)[at] == (char)c)
			return (char *)s + at;
	return NULL;
}

size_t strcspn(const char *s, const char *reject)
{
	size_t length = 0;

	while (s[length] && !*strchrnul(reject, s[length]))
		length++;
	return length;
}
