#include "engine/inline/ticker.h"

#include "arch/rewriter.h"
#include "base/clock.h"

#include <errno.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A short run needs its ticks close together. A long one gets enough at less cost. */
#define SHORTEST_PERIOD_NS 100000
#define LONGEST_PERIOD_NS 1000000
#define TICKS_WANTED 2000
/* An agent whose futex() is forbidden cannot wake the ticker. */
#define LOOK_NS 20000000

struct gp_ticker {
	struct gp_channel *channel;
	pthread_t thread;
	bool is_running, is_stopping;
	double gaps_ns, squared_gaps;
};

static void *tick(void *context)
{
	struct gp_ticker *ticker = context;
	struct gp_control_file *control = ticker->channel->control;
	uint32_t *wanted = &ticker->channel->arena->wants_ticks;
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	uint64_t first_ns, last_ns;

	while (!GP_PEEK(*wanted) && !GP_PEEK(ticker->is_stopping))
		syscall(SYS_futex, wanted, FUTEX_WAIT, 0, &(struct timespec){ 0, LOOK_NS }, NULL,
			0);
	first_ns = last_ns = gp_now_ns();
	while (!GP_PEEK(ticker->is_stopping)) {
		int32_t period_ns = (int32_t)CLAMP((last_ns - first_ns) / TICKS_WANTED,
						   control->budget_share ? LONGEST_PERIOD_NS / 2
									 : SHORTEST_PERIOD_NS,
						   LONGEST_PERIOD_NS);
		double gap_ns;

		/* At random, so that no loop of the target's keeps step. */
		nanosleep(&(struct timespec){ 0, g_rand_int_range(random, period_ns / 2,
								  period_ns / 2 * 3) },
			  NULL);
		GP_POKE(control->tick_ticks, gp_rewriter.read_ticks());
		GP_POKE(control->tick, control->tick + (UINT64_C(1) << GP_TICK_SHIFT));
		gap_ns = (double)(gp_now_ns() - last_ns);
		last_ns += (uint64_t)gap_ns;
		ticker->gaps_ns += gap_ns;
		ticker->squared_gaps += gap_ns * gap_ns;
	}
	return NULL;
}

struct gp_error *gp_ticker_start(struct gp_channel *channel, struct gp_ticker **out)
{
	struct gp_ticker *ticker = g_new0(struct gp_ticker, 1);
	sigset_t all, before;
	int failure;

	ticker->channel = channel;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	failure = pthread_create(&ticker->thread, NULL, tick, ticker);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	ticker->is_running = !failure;
	*out = ticker;
	return failure ? gp_error_errno(failure, NULL, "cannot start a thread to time calls")
		       : NULL;
}

double gp_ticker_stop(struct gp_ticker *ticker)
{
	if (!ticker)
		return 0;
	if (ticker->is_running) {
		GP_POKE(ticker->is_stopping, true);
		gp_channel_wake(&ticker->channel->arena->wants_ticks);
		pthread_join(ticker->thread, NULL);
		ticker->is_running = false;
	}
	return ticker->gaps_ns > 0 ? ticker->squared_gaps / ticker->gaps_ns : LONGEST_PERIOD_NS;
}

void gp_ticker_free(struct gp_ticker *ticker)
{
	gp_ticker_stop(ticker);
	g_free(ticker);
}
