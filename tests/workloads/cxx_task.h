/* The type of a C++20 coroutine that can be awaited. */
#pragma once

#include <coroutine>

/* It starts when it is awaited, and at its end jumps to the coroutine that did that. */
struct Task {
	struct promise_type {
		std::coroutine_handle<> waiter = std::noop_coroutine();

		struct Finish : std::suspend_always {
			std::coroutine_handle<>
			await_suspend(std::coroutine_handle<promise_type> handle) noexcept
			{
				return handle.promise().waiter;
			}
		};

		Task get_return_object()
		{
			return { std::coroutine_handle<promise_type>::from_promise(*this) };
		}
		std::suspend_always initial_suspend()
		{
			return {};
		}
		Finish final_suspend() noexcept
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

	bool await_ready()
	{
		return false;
	}
	std::coroutine_handle<> await_suspend(std::coroutine_handle<> waiter)
	{
		handle.promise().waiter = waiter;
		return handle;
	}
	void await_resume()
	{
		handle.destroy();
	}
};
