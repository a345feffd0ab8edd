// Of 30 calls of shop::order(), every third is left by an exception. shop::recover() catches its
// own.
#include "workload.h"

#include <stdexcept>
#include <string>

namespace shop
{
struct Receipt {
	int number;
	~Receipt()
	{
		printf("receipt %d\n", number);
	}
};

GATED void check(int number)
{
	if (number % 3 == 2)
		throw std::runtime_error("refused " + std::to_string(number));
}

GATED int order(int number)
{
	Receipt receipt{ number };

	take_faults(20);
	check(number);
	return number * 2;
}

GATED int recover(int number)
{
	try {
		check(2);
	} catch (const std::exception &) {
		take_faults(20);
	}
	return number;
}
} // namespace shop

int main()
{
	int sum = 0;

	puts("open");
	for (int number = 0; number < 30; number++) {
		try {
			sum += shop::order(number);
		} catch (const std::exception &error) {
			puts(error.what());
		}
		take_faults(300);
		sum += shop::recover(number);
	}
	printf("sum %d\n", sum);
	return 3;
}
