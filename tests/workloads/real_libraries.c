/*
 * real_libraries sqlite|zstd [size=N] [extra=N]: work() makes the library do a fixed job, and then
 * runs twice `extra` instructions more.
 *
 * glibc chooses its string functions by the CPU, and their paths by addresses, and both differ
 * under Valgrind. So this program gives the libraries plain ones, and a plain allocator.
 */
#include "workload.h"

#include "plain_strings.h"

/* The libraries' headers need not be installed. */
int sqlite3_open(const char *name, void **database);
int sqlite3_exec(void *database, const char *sql, void *callback, void *context, char **error);
size_t ZSTD_compress(void *to, size_t room, const void *from, size_t size, int level);
size_t ZSTD_decompress(void *to, size_t room, const void *from, size_t size);

#define MOST_BYTES (1 << 22)

/* Nothing is ever freed. Each block has its size before it. */
void *malloc(size_t size)
{
	static _Alignas(4096) char heap[1 << 28];
	static size_t used = 48;
	char *block = heap + used + 16;

	used += (size + 16 + 63) & -64;
	REQUIRE(used < sizeof(heap));
	((size_t *)block)[-1] = size;
	return block;
}

void *calloc(size_t nmemb, size_t size)
{
	return malloc(nmemb * size);
}

void *realloc(void *ptr, size_t size)
{
	size_t kept = ptr ? ((size_t *)ptr)[-1] : 0;

	return memmove(malloc(size), ptr, kept < size ? kept : size);
}

void free(void *ptr)
{
}

static void *database;
static char sql[1024], text[MOST_BYTES], packed[MOST_BYTES], unpacked[MOST_BYTES];
static size_t text_bytes;
static long extra_rounds;

GATED void work(void)
{
	static const int levels[] = { -3, 1, 5, 9, 16 };

	if (database)
		REQUIRE(!sqlite3_exec(database, sql, NULL, NULL, NULL));
	for (size_t i = 0; !database && i < sizeof(levels) / sizeof(*levels); i++) {
		size_t size = ZSTD_compress(packed, MOST_BYTES, text, text_bytes, levels[i]);

		REQUIRE(ZSTD_decompress(unpacked, MOST_BYTES, packed, size) == text_bytes);
	}
	__asm__ volatile("1: sub $1, %0; jnc 1b" : "+r"(extra_rounds));
}

int main(int argc, char **argv)
{
	long size = parameter(argv, "size", 1000);

	REQUIRE(argc > 1);
	extra_rounds = parameter(argv, "extra", 0);
	if (!strcmp(argv[1], "sqlite"))
		REQUIRE(!sqlite3_open(":memory:", &database));
	snprintf(sql, sizeof(sql),
		 "create table t(a integer primary key, b text, c real);"
		 "with recursive n(i) as (select 1 union all select i + 1 from n where i < %ld)"
		 "insert into t select i, printf('%%x-%%d', i * 7919, i %% 13), i / 7.0 from n;"
		 "create index by_b on t(b);"
		 "select substr(b, -1), count(*), avg(c), group_concat(a %% 5) from t group by 1;"
		 "select a, rank() over (order by b) from t where b > '5' order by 2 limit 9;",
		 size);
	for (long i = 0; i < size && text_bytes < MOST_BYTES - 64; i++)
		text_bytes += sprintf(text + text_bytes, "%ld squared is %ld\n", i, i * i);
	work();
	return 0;
}
