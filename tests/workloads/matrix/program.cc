// The shapes that optimisers give C++ functions. See counts.h.
#include "counts.h"

#include <map>

#ifdef __clang__
#define LAMBDA(gcc, clang) "shop::visit::$_" #clang
#else
#define LAMBDA(gcc, clang) "shop::visit::{lambda#" #gcc "}"
#endif

/* clang-format off */
#define FUNCTIONS(X) \
	X(kept, square, "shop::Square::area") \
	X(kept, circle, "shop::Circle::area") \
	X(kept, add_int, "shop::Cart::add(int)") \
	X(kept, add_text, "shop::Cart::add(const char *)") \
	X(kept, scale_int, "shop::scale<int>") \
	X(kept, scale_long, "shop::scale<long>") \
	X(kept, hidden, "shop::hidden") \
	X(kept, checks, "shop::checks") \
	X(kept, visit, "shop::visit") \
	X(kept, second, LAMBDA(2, 1)) \
	X(kept, pear, "shop::Crate<shop::Pear>::put") \
	X(kept, plum, "shop::Crate<shop::Plum>::put") \
	X(free, made, "shop::Guard::Guard") \
	X(free, gone, "shop::Guard::~Guard") \
	X(free, index, "shop::Cart::operator[]") \
	X(free, total, "shop::Cart::total") \
	X(free, first, LAMBDA(1, 0)) \
	X(free, third, LAMBDA(3, 2)) \
	X(free, each, "shop::each") \
	X(free, local, "shop::local") \
	X(free, lookup, "std::map::operator[]")
/* clang-format on */

#define COUNTER(kind, id, name) long calls_of_##id;
FUNCTIONS(COUNTER)

volatile long sink;
volatile int rounds = 30;

namespace shop
{
struct Shape {
	virtual long area(int n) const = 0;
};

struct Square : Shape {
	KEPT long area(int n) const override
	{
		calls_of_square++;
		return (long)n * n;
	}
};

struct Circle : Shape {
	KEPT long area(int n) const override
	{
		calls_of_circle++;
		return 3L * n * n;
	}
};

namespace
{
KEPT void hidden(long n)
{
	calls_of_hidden++;
	sink += n;
}
} // namespace

struct Guard {
	int n;

	explicit Guard(int given) : n(given)
	{
		calls_of_made++;
		hidden(n);
	}

	~Guard()
	{
		calls_of_gone++;
		hidden(-n);
	}
};

struct Cart {
	long items[4] = {};

	KEPT void add(int n)
	{
		calls_of_add_int++;
		items[n & 3] += n;
	}

	KEPT void add(const char *text)
	{
		calls_of_add_text++;
		items[0] += *text;
	}

	long &operator[](int n)
	{
		calls_of_index++;
		return items[n & 3];
	}

	long total(int n) const
	{
		long sum = 0;

		calls_of_total++;
		for (int i = 0; i <= (n & 3); i++)
			sum += items[i] * sink;
		return sum;
	}
};

template <typename T> KEPT T scale(T n)
{
	++(sizeof(T) == sizeof(int) ? calls_of_scale_int : calls_of_scale_long);
	return n * 5;
}

// Its two instances are identical, so the caller counts.
struct Pear;
struct Plum;
template <typename T> struct Crate {
	static KEPT void put(int n)
	{
		sink ^= n + 7;
	}
};

template <typename F> inline void each(int n, F visitor)
{
	calls_of_each++;
	for (int i = 0; i < n; i++)
		visitor(i);
}

static inline void local(int n)
{
	calls_of_local++;
	hidden(n + 1);
}

KEPT void checks(int n)
{
	Guard guard(n);

	calls_of_checks++;
	try {
		if (n % 8 == 0)
			throw n;
	} catch (int thrown) {
		local(thrown);
	}
}

KEPT void visit(int n)
{
	calls_of_visit++;
	each(n % 3, [](int i) {
		calls_of_first++;
		hidden(i);
	});
	each(2, [n](long i) KEPT {
		calls_of_second++;
		sink = i + n;
	});
	each(n % 2, [n](int i) {
		calls_of_third++;
		hidden(i + n);
	});
}
} // namespace shop

int main()
{
	shop::Square square;
	shop::Circle circle;
	const shop::Shape *volatile shapes[] = { &square, &circle, &circle };
	std::map<int, long> sums;
	shop::Cart cart;

	for (int i = 0; i < rounds; i++) {
		shop::Guard guard(i);

		cart.add(i);
		if (i % 3 == 0)
			cart.add("text");
		cart[i] += shapes[i % 3]->area(i) + shop::scale(i);
		sink = i % 5 ? cart.total(i) : shop::scale(sink);
		shop::checks(i);
		shop::visit(i);
		shop::local(i);
		i % 4 ? shop::Crate<shop::Pear>::put(i) : shop::Crate<shop::Plum>::put(i);
		++(i % 4 ? calls_of_pear : calls_of_plum);
		for (int key = 0, keys = i % 6; key < keys; key++)
			sums[key] += 1;
		calls_of_lookup += i % 6;
	}
#define REPORT(kind, id, name) report(#kind, calls_of_##id, name);
	FUNCTIONS(REPORT)
}
