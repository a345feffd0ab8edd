/*
 * Taking the terminal, and giving it back.
 *
 * A crash restores it from the signal handler. SIGKILL allows no handler, so a small process, the
 * keeper, waits for this one to end in any way. It restores the terminal if nobody has. It also
 * holds the pane's pseudo-terminal open and copies it to stdout for as long as a command writes
 * there: if the pane closed with gateprof, a command that was left running would die of SIGHUP.
 */
#include "terminal.h"

#include <curses.h>
#include <errno.h>
#include <fcntl.h>
#include <gateprof/symbols.h>
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#define NO_TERMINAL_REMEDY                                                                         \
	"without one, use 'gateprof report' for a recording, and 'gateprof stat' for gates"
#define MOUSE_OFF "\033[?1006l\033[?1000l"

enum {
	ESCAPE_DELAY_MS = 25,
	LAST_WORDS_MS = 1000,
	LAST_WORDS_POLL_MS = 10,
	ESCAPE = 0x1b,
	DELETE = 0x7f,
};

/* Static, for the signal handler. */
static struct {
	SCREEN *screen;
	int fd;
	struct termios modes;
	char sequence[256];
	int keeper_fd; /* closes when this process ends; a byte says that the terminal is restored
			*/
} given;

static void write_all(int fd, const char *bytes, size_t size)
{
	for (ssize_t written = 0; size && written >= 0; bytes += written, size -= written)
		written = write(fd, bytes, size);
}

static void restore(bool modes_too)
{
	write_all(STDOUT_FILENO, given.sequence, strlen(given.sequence));
	if (modes_too)
		tcsetattr(given.fd, TCSAFLUSH, &given.modes);
}

static void crashed(int number)
{
	restore(true);
	write_all(given.keeper_fd, "", 1);
	raise(number);
}

static void catch_crashes(void)
{
	static const int fatal[] = { SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL, SIGTRAP, SIGQUIT };
	struct sigaction action = { .sa_handler = crashed, .sa_flags = SA_RESETHAND };

	for (size_t i = 0; i < G_N_ELEMENTS(fatal); i++)
		sigaction(fatal[i], &action, NULL);
}

/* A shell that has got the terminal back has set modes of its own, and keeps signals on. */
static G_NORETURN void keep(int lifeline, const struct tui_terminal *terminal)
{
	struct termios now;
	char bytes[4096];
	bool restored = false;
	ssize_t size;

	setsid();
	prctl(PR_SET_NAME, "gateprof-keeper");
	signal(SIGTSTP, SIG_IGN);
	close(terminal->stdio[1]);
	close(given.keeper_fd);
	if (given.fd != STDIN_FILENO)
		close(STDIN_FILENO);
	while ((size = read(lifeline, bytes, 1)) > 0 || (size < 0 && errno == EINTR))
		restored |= size > 0;
	if (!restored)
		restore(tcgetattr(given.fd, &now) == 0 && !(now.c_lflag & ISIG));
	fcntl(terminal->pane_fd, F_SETFL, 0);
	/* Nobody can type to the command any more. */
	if (terminal->typed_to)
		write_all(terminal->pane_fd, "\x04", 1);
	while ((size = read(terminal->pane_fd, bytes, sizeof(bytes))) > 0)
		write_all(STDOUT_FILENO, bytes, size);
	_exit(0);
}

static struct gp_error *failed(const char *what)
{
	return gp_error_new(GP_ERROR_SYSTEM, NULL, "cannot %s: %s", what, g_strerror(errno));
}

static struct gp_error *start_keeper(const struct tui_terminal *terminal)
{
	int ends[2];
	pid_t pid;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return failed("make a pipe");
	given.keeper_fd = ends[1];
	pid = fork();
	if (pid == 0)
		keep(ends[0], terminal);
	close(ends[0]);
	return pid < 0 ? failed("start a process") : NULL;
}

static struct gp_error *open_pane(struct tui_terminal *terminal)
{
	int far_end;

	if (openpty(&terminal->pane_fd, &far_end, NULL, NULL, NULL) < 0)
		return failed("open a pseudo-terminal");
	fcntl(terminal->pane_fd, F_SETFD, FD_CLOEXEC);
	fcntl(terminal->pane_fd, F_SETFL, O_NONBLOCK);
	fcntl(far_end, F_SETFD, FD_CLOEXEC);
	terminal->stdio[0] = terminal->typed_to ? far_end : STDIN_FILENO;
	terminal->stdio[1] = far_end;
	terminal->stdio[2] = isatty(STDERR_FILENO) ? far_end : STDERR_FILENO;
	return NULL;
}

static void remember_how_to_restore(void)
{
	static const char *const capabilities[] = { "sgr0", "cnorm", "rmkx", "rmcup" };

	g_strlcpy(given.sequence, tigetstr("kmous") ? MOUSE_OFF : "", sizeof(given.sequence));
	for (size_t i = 0; i < G_N_ELEMENTS(capabilities); i++) {
		const char *sequence = tigetstr(capabilities[i]);

		if (sequence && !strstr(sequence, "$<"))
			g_strlcat(given.sequence, sequence, sizeof(given.sequence));
	}
}

static struct gp_error *start_curses(void)
{
	FILE *keys = given.fd == STDIN_FILENO ? stdin : fdopen(given.fd, "r");
	const char *name = g_getenv("TERM");

	given.screen = newterm(NULL, stdout, keys);
	if (given.screen && tigetstr("cup"))
		return NULL;
	if (given.screen)
		endwin();
	return gp_error_new(GP_ERROR_UNSUPPORTED, "set TERM to xterm-256color; " NO_TERMINAL_REMEDY,
			    "tui cannot draw on a terminal of the type '%s'", name ? name : "");
}

struct gp_error *tui_terminal_open(struct tui_terminal *terminal, bool with_command)
{
	struct gp_error *error;

	terminal->typed_to = with_command && isatty(STDIN_FILENO);
	given.fd = isatty(STDIN_FILENO) ? STDIN_FILENO : open("/dev/tty", O_RDWR | O_CLOEXEC);
	if (!isatty(STDOUT_FILENO) || given.fd < 0 || tcgetattr(given.fd, &given.modes) < 0)
		return gp_error_new(GP_ERROR_USAGE, NO_TERMINAL_REMEDY, "tui needs a terminal");
	terminal->keys_fd = given.fd;
	TUI_TRY(open_pane(terminal));
	TUI_TRY(start_curses());
	remember_how_to_restore();
	error = start_keeper(terminal);
	if (error) {
		endwin();
		return error;
	}
	catch_crashes();
	gp_watch_downloads(NULL); /* its line would land among the panes */
	raw();
	noecho();
	nonl();
	keypad(stdscr, TRUE);
	nodelay(stdscr, TRUE);
	typeahead(-1);
	if (!g_getenv("ESCDELAY"))
		set_escdelay(ESCAPE_DELAY_MS);
	mouseinterval(0);
	mousemask(BUTTON1_PRESSED | BUTTON4_PRESSED | BUTTON5_PRESSED, NULL);
	tui_terminal_resize(terminal);
	return NULL;
}

void tui_terminal_close(struct tui_terminal *terminal)
{
	endwin();
	delscreen(given.screen);
	given.sequence[0] = '\0';
	write_all(given.keeper_fd, "", 1);
}

bool tui_terminal_see_off(const struct tui_terminal *terminal, pid_t command)
{
	int64_t deadline_us = g_get_monotonic_time() + LAST_WORDS_MS * G_TIME_SPAN_MILLISECOND;
	bool ended = false;
	char last = '\n';

	while (g_get_monotonic_time() < deadline_us) {
		char bytes[4096];
		ssize_t size;

		ended = ended || waitpid(command, NULL, WNOHANG) != 0;
		poll(&(struct pollfd){ terminal->pane_fd, POLLIN }, 1, LAST_WORDS_POLL_MS);
		size = read(terminal->pane_fd, bytes, sizeof(bytes));
		if (size <= 0 && ended)
			break;
		if (size > 0) {
			write_all(STDOUT_FILENO, bytes, size);
			last = bytes[size - 1];
		}
	}
	write_all(STDOUT_FILENO, "\n", last != '\n');
	return ended;
}

void tui_terminal_resize(const struct tui_terminal *terminal)
{
	struct winsize size;

	if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) < 0 || !size.ws_row || size.ws_col < 2)
		return;
	if (is_term_resized(size.ws_row, size.ws_col))
		resizeterm(size.ws_row, size.ws_col);
	size.ws_col--;
	ioctl(terminal->pane_fd, TIOCSWINSZ, &size);
}

void tui_terminal_repaint(void)
{
	clearok(curscr, TRUE);
}

/* The handler that curses has for this signal gives the terminal back, and takes it again. */
void tui_terminal_suspend(void)
{
	kill(0, SIGTSTP);
}

static const char *name_of_code(wint_t code)
{
	static const struct {
		wint_t code;
		const char *name;
	} names[] = {
		{ KEY_UP, "Up" },	{ KEY_DOWN, "Down" },	 { KEY_LEFT, "Left" },
		{ KEY_RIGHT, "Right" }, { KEY_PPAGE, "PgUp" },	 { KEY_NPAGE, "PgDn" },
		{ KEY_HOME, "Home" },	{ KEY_END, "End" },	 { KEY_ENTER, "Enter" },
		{ KEY_DC, "Delete" },	{ KEY_BTAB, "BackTab" }, { KEY_BACKSPACE, "Backspace" },
		{ KEY_F(1), "F1" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
		if (names[i].code == code)
			return names[i].name;
	return NULL;
}

static void name_character(wint_t character, struct tui_input *input)
{
	static const char *const names[DELETE + 1] = {
		['\b'] = "Backspace", ['\t'] = "Tab",  ['\n'] = "Enter",       ['\r'] = "Enter",
		[ESCAPE] = "Esc",     [' '] = "Space", [DELETE] = "Backspace",
	};

	if (character <= DELETE && names[character])
		g_strlcpy(input->key, names[character], sizeof(input->key));
	else if (character < ' ')
		g_snprintf(input->key, sizeof(input->key), "^%c", (char)(character + '@'));
	else
		g_unichar_to_utf8(character, input->key);
}

static bool read_mouse(struct tui_input *input)
{
	MEVENT event;

	if (getmouse(&event) != OK)
		return false;
	input->row = event.y;
	input->column = event.x;
	if (event.bstate & (BUTTON4_PRESSED | BUTTON5_PRESSED))
		g_strlcpy(input->key, event.bstate & BUTTON4_PRESSED ? "WheelUp" : "WheelDown",
			  sizeof(input->key));
	return event.bstate & (BUTTON1_PRESSED | BUTTON4_PRESSED | BUTTON5_PRESSED);
}

/*
 * Curses knows only the sequences that TERM promises. Terminals also send arrows in their other
 * mode, and with modifiers; taken apart, those would be Esc, '[' and a letter, all keys here.
 */
static bool read_unknown_sequence(struct tui_input *input)
{
	static const char *const finals[] = { ['A'] = "Up",   ['B'] = "Down", ['C'] = "Right",
					      ['D'] = "Left", ['F'] = "End",  ['H'] = "Home" };
	int byte = getch();

	if (byte != '[' && byte != 'O') {
		if (byte != ERR)
			ungetch(byte);
		name_character(ESCAPE, input);
		return true;
	}
	do
		byte = getch();
	while (byte != ERR && byte < '@');
	if (byte < 0 || byte >= (int)G_N_ELEMENTS(finals) || !finals[byte])
		return false;
	g_strlcpy(input->key, finals[byte], sizeof(input->key));
	return true;
}

bool tui_terminal_read(struct tui_input *input)
{
	wint_t code;
	int kind;

	while ((kind = get_wch(&code)) != ERR) {
		*input = (struct tui_input){ 0 };
		if (kind == OK && code == ESCAPE) {
			if (read_unknown_sequence(input))
				return true;
		} else if (kind == OK) {
			name_character(code, input);
			return true;
		} else if (code == KEY_MOUSE && read_mouse(input)) {
			return true;
		} else if (name_of_code(code)) {
			g_strlcpy(input->key, name_of_code(code), sizeof(input->key));
			return true;
		}
	}
	return false;
}
