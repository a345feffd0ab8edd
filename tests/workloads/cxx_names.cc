// Each function is called as many times as main() says.
#include "workload.h"

#include <string>

static volatile long sink;

namespace shop
{

struct Cart {
	GATED Cart()
	{
		sink = 1;
	}
	GATED ~Cart()
	{
		sink = 2;
	}
	GATED void add(int n)
	{
		sink = n;
	}
	GATED void add(const char *text)
	{
		sink = *text != 0;
	}
	__attribute__((used)) GATED double weight() const
	{
		return sink;
	}
	GATED long total() const
	{
		return sink;
	}
	GATED long operator*() const
	{
		return sink + 1;
	}
	GATED long operator*=(int n)
	{
		return sink * n;
	}
	GATED long operator[](int n) const
	{
		return sink + n;
	}
	GATED long operator()(int n) const
	{
		return sink - n;
	}
	GATED bool operator<(const Cart &) const
	{
		return sink != 0;
	}
	GATED void reset()
	{
		sink = 3;
	}
	GATED void write()
	{
		sink = 4;
	}
	__attribute__((always_inline)) void bump()
	{
		sink = total() + 1;
	}
};

struct Shelf {
	GATED void reset()
	{
		sink = 5;
	}
};

template <typename T> GATED T twice(T n)
{
	return n + n + (T)sink;
}

GATED std::string label()
{
	return "label";
}

namespace
{

GATED void hidden()
{
	sink = 6;
}
__attribute__((always_inline)) inline void folded()
{
	hidden();
	sink = 7;
}

} // namespace
} // namespace shop

template <typename Call> static void repeat(int times, Call call)
{
	for (volatile int i = 0; i < times; i = i + 1)
		call();
}

int main()
{
	shop::Cart cart;
	const shop::Cart &same = cart;
	shop::Shelf shelf;

	repeat(2, [&] { cart.add(1); });
	repeat(3, [&] { cart.add("x"); });
	repeat(4, [&] { sink = *cart; });
	repeat(6, [&] { sink = cart *= 2; });
	repeat(7, [&] { sink = cart[1] + cart(1) + (cart < same); });
	repeat(8, [&] { sink = shop::twice(1); });
	repeat(9, [&] { sink = shop::twice(1L); });
	repeat(10, [&] { sink = (long)shop::label().size(); });
	repeat(11, [&] { shop::folded(); });
	repeat(12, [&] { cart.bump(); });
	repeat(13, [&] { cart.reset(), shelf.reset(), cart.write(); });
	return write(1, "done\n", 5) != 5;
}
