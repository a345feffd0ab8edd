/*
 * C++20 coroutines that await each other across objects: outer() takes 1 page fault, middle() 2 and
 * inner() 4. middle() is in a library: this file, with -DLIBRARY. Build with -std=c++20.
 */
#include "workload.h"

#if __cplusplus >= 202002L
#include "cxx_task.h"

Task middle(Task (*create)());

#ifdef LIBRARY
Task middle(Task (*create)())
{
	take_faults(1);
	co_await create();
	take_faults(1);
}
#else
static std::coroutine_handle<> waiting;

struct Yield : std::suspend_always {
	void await_suspend(std::coroutine_handle<> handle)
	{
		waiting = handle;
	}
};

static Task inner()
{
	take_faults(2);
	co_await Yield{};
	take_faults(2);
}

__attribute__((noinline)) Task outer()
{
	co_await middle(inner);
	take_faults(1);
}

int main(int argc, char **argv)
{
	/* So that no page of the program, of its libraries or of the heap is first touched in a
	 * call. */
	free(memset(calloc(1, 100000), argc, 100000));
	mlockall(MCL_CURRENT);
	for (int i = 0; i < 6; i++) {
		std::coroutine_handle<> call = outer().handle;

		call.resume();
		take_faults(8);
		waiting.resume();
		call.destroy();
	}
}
#endif
#endif
