#include "run/control.h"

#include "spec/words.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
	LONGEST_COMMAND = 65536
};

struct gp_control {
	struct gp_loop *loop;
	int ack;
	gp_obey_fn *obey;
	void *context;
	GString *pending;
};

static bool is_ready(int fd, short events)
{
	struct pollfd entry = { .fd = fd, .events = events };

	return poll(&entry, 1, 0) > 0 && entry.revents & events;
}

/* A client that never reads its answers must not be able to stall the run. */
static void answer(const struct gp_control *control, const char *text, size_t size)
{
	if (control->ack >= 0 && is_ready(control->ack, POLLOUT))
		(void)!write(control->ack, text, MIN(size, PIPE_BUF));
}

static void carry_out(const struct gp_control *control, char *command)
{
	static const char ack[] = "ack\n"; /* perf sends the NUL too, and its clients expect it */
	g_autoptr(gp_error) error = NULL;
	g_autofree char *message = NULL;
	g_autofree char *refusal = NULL;

	if (!*g_strstrip(command))
		return;
	error = control->obey(control->context, command);
	if (!error) {
		answer(control, ack, sizeof(ack));
		return;
	}
	message = gp_printable(gp_error_message(error));
	refusal = g_strconcat("error: ", message, "\n", NULL);
	answer(control, refusal, strlen(refusal));
}

/* As in perf, a command ends at a newline, at a NUL, or where the writer paused. */
static struct gp_error *read_commands(void *context, int fd)
{
	struct gp_control *control = context;
	GString *pending = control->pending;
	char bytes[PIPE_BUF];
	ssize_t size = read(fd, bytes, sizeof(bytes));

	if (size < 0 && (errno == EAGAIN || errno == EINTR))
		return NULL;
	for (ssize_t i = 0; i < size; i++) {
		if (bytes[i] && bytes[i] != '\n' && pending->len < LONGEST_COMMAND) {
			g_string_append_c(pending, bytes[i]);
		} else {
			carry_out(control, pending->str);
			g_string_truncate(pending, 0);
		}
	}
	if (size <= 0 || !is_ready(fd, POLLIN)) {
		carry_out(control, pending->str);
		g_string_truncate(pending, 0);
	}
	if (size <= 0)
		gp_loop_unwatch(control->loop, fd);
	return NULL;
}

static struct gp_error *open_fifo(const char *path, int *fd)
{
	struct stat status;

	if (stat(path, &status) == 0 && !S_ISFIFO(status.st_mode))
		return gp_error_new(GP_ERROR_USAGE, "make one with mkfifo", "%s is not a FIFO",
				    path);
	/* Open at both ends, it neither blocks nor hangs up between clients. */
	*fd = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
	return *fd < 0 ? gp_error_errno(errno, "make it with mkfifo", "cannot open %s", path)
		       : NULL;
}

static struct gp_error *copy_descriptor(const char *number, int *fd)
{
	uint64_t given;

	GP_TRY(gp_parse_count(number, 0, INT_MAX, &given));
	*fd = fcntl((int)given, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	return *fd < 0 ? gp_error_errno(errno, NULL, "cannot use descriptor %s", number) : NULL;
}

static struct gp_error *open_ends(struct gp_control *control, const char *text)
{
	bool fifo = g_ascii_strncasecmp(text, "fifo:", strlen("fifo:")) == 0;
	bool known = fifo || g_ascii_strncasecmp(text, "fd:", strlen("fd:")) == 0;
	g_auto(GStrv) names = gp_split_list(known ? strchr(text, ':') + 1 : "");
	struct gp_error *(*open_end)(const char *, int *) = fifo ? open_fifo : copy_descriptor;
	int fd = -1;

	if (!names[0] || (names[1] && names[2]))
		return gp_error_new(GP_ERROR_USAGE, "write fifo:CTL[,ACK] or fd:CTL[,ACK]",
				    "'%s' names no channel", text);
	if (names[1])
		GP_TRY(open_end(names[1], &control->ack));
	GP_TRY(open_end(names[0], &fd));
	return gp_loop_adopt(control->loop, fd, read_commands, control);
}

struct gp_error *gp_control_open(const char *text, struct gp_loop *loop, gp_obey_fn *obey,
				 void *context, struct gp_control **out)
{
	struct gp_control *control = g_new(struct gp_control, 1);
	struct gp_error *error;

	*control = (struct gp_control){ loop, -1, obey, context, g_string_new(NULL) };
	error = open_ends(control, text);
	if (error) {
		gp_control_free(control);
		return gp_error_prefix(error, "--control");
	}
	*out = control;
	return NULL;
}

void gp_control_free(struct gp_control *control)
{
	if (!control)
		return;
	if (control->ack >= 0)
		close(control->ack);
	g_string_free(control->pending, TRUE);
	g_free(control);
}
