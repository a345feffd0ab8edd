/*
 * Waiting for a run, and for Ctrl-C.
 *
 * A terminal's Ctrl-C reaches the command too, which then gets a moment to end by itself, so that
 * its last spans and its exit status are in the result. gateprof never signals it.
 */
#include "measure.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
	GRACE_MS = 500,
	KILLED = 128,
};

static const int caught[] = { SIGINT, SIGTERM, SIGHUP, SIGPIPE };

static int wake_fd = -1;
static volatile sig_atomic_t interruption;
static volatile sig_atomic_t from_terminal;

static void on_signal(int number, siginfo_t *info, void *unused)
{
	int saved = errno;

	/* A reader that has gone shows up as a failed write. */
	if (number != SIGPIPE) {
		interruption = number;
		from_terminal = number == SIGINT && info->si_code == SI_KERNEL;
		eventfd_write(wake_fd, 1);
	}
	errno = saved;
}

/* Returns a bit for each that was ignored. Under nohup, SIGHUP stays so. */
static unsigned catch_signals(void)
{
	struct sigaction action = { .sa_sigaction = on_signal,
				    .sa_flags = SA_SIGINFO | SA_RESTART };
	unsigned ignored = 0;

	if (wake_fd < 0)
		wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	for (size_t i = 0; i < G_N_ELEMENTS(caught); i++) {
		struct sigaction given;

		sigaction(caught[i], NULL, &given);
		ignored |= (given.sa_handler == SIG_IGN) << i;
		if (given.sa_handler != SIG_IGN || caught[i] != SIGHUP)
			sigaction(caught[i], &action, NULL);
	}
	return ignored;
}

static int64_t now_ms(void)
{
	return g_get_monotonic_time() / 1000;
}

static struct gp_error *step_until(struct gp_run *run, int64_t deadline_ms)
{
	struct pollfd fds[] = { { gp_run_fd(run), POLLIN }, { wake_fd, POLLIN } };
	eventfd_t count;

	if (poll(fds, G_N_ELEMENTS(fds), (int)CLAMP(deadline_ms - now_ms(), 0, INT_MAX)) > 0 &&
	    fds[1].revents)
		eventfd_read(wake_fd, &count);
	return gp_run_step(run, 0);
}

static struct gp_error *wait_for_end(struct gp_run *run, const struct cli_ticker *ticker,
				     bool says_notes)
{
	struct gp_error *error = gp_run_step(run, 0);
	int64_t deadline_ms = ticker ? now_ms() + ticker->interval_ms : INT64_MAX;
	size_t said = 0;

	while (!error && !gp_run_done(run) && !interruption) {
		while (says_notes && gp_run_note(run, said))
			cli_say("%s", gp_run_note(run, said++));
		if (ticker && now_ms() >= deadline_ms) {
			error = ticker->tick(ticker->context, run);
			/* Ticks keep their phase; those that a slow one overran are dropped. */
			deadline_ms += ((now_ms() - deadline_ms) / ticker->interval_ms + 1) *
				       ticker->interval_ms;
		}
		if (!error)
			error = step_until(run, deadline_ms);
	}
	deadline_ms = now_ms() + GRACE_MS;
	while (!error && !gp_run_done(run) && gp_run_exit_status(run) < 0 && now_ms() < deadline_ms)
		error = step_until(run, deadline_ms);
	return error;
}

struct gp_error *cli_drive(struct gp_run *run, const struct cli_ticker *ticker, bool says_notes)
{
	unsigned ignored = catch_signals();
	struct gp_error *error = wait_for_end(run, ticker, says_notes);

	/* The next command of -r must find them as this one did. */
	for (size_t i = 0; i < G_N_ELEMENTS(caught); i++)
		if (ignored >> i & 1)
			signal(caught[i], SIG_IGN);
	return error;
}

bool cli_interrupted(void)
{
	return interruption;
}

int cli_exit_status(struct gp_run *run)
{
	/* The command has the terminal, so the shell must not get it back before that ends. */
	while (gp_run_exit_status(run) < 0 && (!interruption || from_terminal)) {
		struct gp_error *error = step_until(run, INT64_MAX);

		if (error)
			return cli_fail(error);
	}
	return gp_run_exit_status(run) < 0 ? KILLED + interruption : gp_run_exit_status(run);
}
