/*
 * work() gives SQLite, or with ZSTD defined zstd, a small job. Link the library's archive, whose
 * static functions have names.
 */
#include "workload.h"

#ifdef ZSTD
#include <zstd.h>

GATED void work(void)
{
	static char text[40000], packed[50000], again[sizeof(text)];
	static const int levels[] = { 1, 5, 9, 19 };

	for (size_t at = 0, i = 0; at + 40 < sizeof(text); i++)
		at += (size_t)sprintf(text + at, "order %zu of customer %zu\n", i, i * i % 97);
	for (size_t i = 0; i < sizeof(levels) / sizeof(*levels); i++) {
		size_t size = ZSTD_compress(packed, sizeof(packed), text, sizeof(text), levels[i]);

		REQUIRE(ZSTD_decompress(again, sizeof(again), packed, size) == sizeof(text));
	}
}
#else
#include <sqlite3.h>

GATED void work(void)
{
	sqlite3 *database;

	REQUIRE(sqlite3_open(":memory:", &database) == SQLITE_OK);
	REQUIRE(sqlite3_exec(
			database,
			"CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT, cents INTEGER);"
			"WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT 500)"
			"INSERT INTO t SELECT i, printf('name %d', i % 37), i * 7 % 101 FROM n;"
			"CREATE INDEX by_name ON t (name);"
			"SELECT name, sum(cents) FROM t GROUP BY name ORDER BY 2 DESC;"
			"DELETE FROM t WHERE name LIKE '%3';",
			NULL, NULL, NULL) == SQLITE_OK);
	REQUIRE(sqlite3_close(database) == SQLITE_OK);
}
#endif

int main(void)
{
	work();
	return 0;
}
