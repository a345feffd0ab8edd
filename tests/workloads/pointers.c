/* Passes use() a word, an empty string and a null pointer. */
#include "workload.h"

GATED size_t use(const char *text)
{
	return text ? strlen(text) : 0;
}

int main(void)
{
	return use("word") + use("") + use(NULL) != 4;
}
