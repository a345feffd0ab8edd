// The values of C++: see test_values.py.
#include <atomic>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#define APART __attribute__((noinline))
#define USE(value) __asm__ volatile("" : : "g"(value) : "memory")

namespace shop
{
enum class Side {
	buy,
	sell
};
std::atomic<int> orders;

struct Named {
	std::string name;
};

struct Counted {
	int count = 0;
};

struct Owned {
	long owner = 0;
};

struct Held : virtual Owned {
};

struct Order : Named, Counted, Held {
	Side side = Side::buy;
	std::vector<int> lots;
	std::unique_ptr<Counted> extra = std::make_unique<Counted>();
};

struct Book {
	int depth = 0;
	void add(const Order &order, std::string_view venue, std::string note, int n);
};

// NOLINTNEXTLINE(performance-unnecessary-value-param)
APART void Book::add(const Order &order, std::string_view venue, std::string note, int n)
{
	USE(&order);
	USE(venue.data());
	USE(venue.size());
	USE(&note);
	depth += n;
}
} // namespace shop

int main()
{
	shop::Book book;

	for (int i = 0; i < 4; i++) {
		shop::Order order;
		std::string venues = "NYSELSE";

		order.name = std::string(10 * i, 'n');
		order.count = i;
		order.owner = 7L * i;
		order.side = i % 2 ? shop::Side::sell : shop::Side::buy;
		order.lots = { 1, 5 * i };
		order.extra->count = -i;
		shop::orders = 100 + i;
		book.add(order, std::string_view(venues).substr(0, i + 1), std::to_string(i), i);
	}
}
