/* Calls functions with values that follow from the call's number: see test_values.py. */
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define APART __attribute__((noinline))
#define USE(value) __asm__ volatile("" : : "g"(value) : "memory")

enum method {
	GET,
	PUT,
	ERASE = -3
};

struct request {
	int id;
	struct {
		uint16_t port;
		char host[8];
	} peer;
	enum method method;
	unsigned low : 3;
	int high : 9;
	union {
		float ratio;
		uint32_t ratio_bits;
	};
	double price;
	const char *url;
	short grid[2][3];
	bool urgent;
	struct request *next;
};

struct pair {
	long first;
	int second;
};

struct big {
	long words[4];
};

struct {
	int level;
	const char *names[2];
} config = { 0, { "even", "odd" } };

long total;

APART struct request *handle(struct request *req, int n)
{
	USE(req);
	USE(n);
	return req;
}

APART struct big many(int a, struct pair pair, long b, char c, struct big big, int d, short e)
{
	USE(a + pair.first + pair.second + b + c + big.words[2] + d + e);
	return big;
}

APART double scale(int n, double factor, float bias)
{
	return n * factor + bias;
}

APART void take(const char *text, size_t length)
{
	USE(text);
	USE(length);
}

static APART void cloned(int constant, const struct request *req, int n, int unused)
{
	total += constant * req->id + n;
}

static inline __attribute__((always_inline)) void inlined(int twice)
{
	take("", twice);
	USE(twice);
}

APART void locals(int n)
{
	int square = n * n;

	USE(square);
	{
		int n = square + 1; /* NOLINT(clang-diagnostic-shadow) */

		USE(n);
		take("line", n); /* the line of the locals */
		USE(n);
		USE(square);
	}
}

APART void word(const char *text, size_t length)
{
	USE(text);
	USE(length);
}

int main(void)
{
	static const char *const urls[] = { "/", "/index", "/a b,\"c\"" };
	char *page = mmap(NULL, 2 * (size_t)getpagesize(), PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *end = page + getpagesize();
	struct request last = { .id = 99 };
	struct stat status = { .st_size = 1234 };
	char path[] = "/dev/null";

	munmap(end, getpagesize());
	memset(page, 'x', getpagesize());
	for (int i = 0; i < 6; i++) {
		struct request *const nexts[] = { &last, NULL, (struct request *)end };
		struct request req = { i,
				       { 8000 + i, "host" },
				       i % 2 ? PUT : ERASE,
				       i,
				       -i,
				       { 0.1F * (float)i },
				       i + 0.25,
				       urls[i % 3],
				       .grid[1][2] = (short)(-7 * i),
				       .urgent = i == 2,
				       .next = nexts[i % 3] };

		USE(strlen(req.url) + strlen(config.names[i % 2]));
		config.level = 10 * i;
		handle(&req, i);
		many(i, (struct pair){ -i, i + 1 }, i + 2, (char)(i + 3),
		     (struct big){ { 0, 0, i + 4, 0 } }, i + 5, (short)-i);
		USE((long)scale(i, i / 2.0, 1.5F));
		cloned(3, &req, i + 1, i);
		inlined(2 * i);
		locals(i);
		word(end - (i < 3 ? i : 100 * i), i < 3 ? i : 100 * i);
	}
	return stat(path, &status);
}
