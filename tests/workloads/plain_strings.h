/*
 * String functions whose paths depend on neither the CPU nor an address, unlike glibc's. A program
 * that includes this gives them to its libraries too. Build it with -fno-builtin.
 */
#pragma once

#include <stddef.h>

void *memmove(void *to, const void *from, size_t size)
{
	volatile char *target = to;
	const char *source = from;

	if ((size_t)(target - source) >= size)
		for (size_t i = 0; i < size; i++)
			target[i] = source[i];
	else
		while (size--)
			target[size] = source[size];
	return to;
}

void *memcpy(void *to, const void *from, size_t size)
{
	return memmove(to, from, size);
}

void *__memcpy_chk(void *to, const void *from, size_t size, size_t room) /* NOLINT */
{
	return memmove(to, from, size);
}

void *memset(void *to, int byte, size_t size)
{
	while (size--)
		((volatile char *)to)[size] = (char)byte;
	return to;
}

void *__memset_chk(void *to, int byte, size_t size, size_t room) /* NOLINT */
{
	return memset(to, byte, size);
}

int memcmp(const void *left, const void *right, size_t size)
{
	for (const volatile unsigned char *a = left, *b = right; size--; a++, b++)
		if (*a != *b)
			return *a - *b;
	return 0;
}

int strncmp(const char *left, const char *right, size_t size)
{
	while (size && *left && *left == *right)
		left++, right++, size--;
	return size ? (unsigned char)*left - (unsigned char)*right : 0;
}

int strcmp(const char *left, const char *right)
{
	return strncmp(left, right, (size_t)-1);
}

size_t strlen(const char *text)
{
	size_t length = 0;

	while (((const volatile char *)text)[length])
		length++;
	return length;
}
