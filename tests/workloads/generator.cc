/* produce() is a C++20 coroutine that is called 5 times; plain() is an ordinary function. */
/* Build with -std=c++20. */
#include "workload.h"

#if __cplusplus >= 202002L
#include <coroutine>

struct Generator {
	struct promise_type {
		Generator get_return_object()
		{
			return { std::coroutine_handle<promise_type>::from_promise(*this) };
		}
		std::suspend_always initial_suspend()
		{
			return {};
		}
		std::suspend_always final_suspend() noexcept
		{
			return {};
		}
		void return_void()
		{
		}
		void unhandled_exception()
		{
		}
	};
	std::coroutine_handle<promise_type> handle;
};

GATED void plain()
{
	burn_cpu(100000);
}

__attribute__((noinline)) Generator produce(int count)
{
	for (int i = 0; i < count; i++) {
		plain();
		co_await std::suspend_always{};
	}
}

int main(int argc, char **argv)
{
	for (long i = 0; i < parameter(argv, "calls", 5); i++) {
		Generator generator = produce((int)i);

		while (!generator.handle.done())
			generator.handle.resume();
		generator.handle.destroy();
	}
}
#endif
