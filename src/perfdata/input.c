/* Read, not mapped: a recording may shrink under us, and mapped pages would count as our memory. */
#include "perfdata/input.h"

#include <errno.h>
#include <fcntl.h>
#include <glib/gstdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define WINDOW_BYTES ((size_t)256 << 10)

struct gp_input *gp_input_new(int fd)
{
	struct gp_input *input = g_new0(struct gp_input, 1);
	struct stat status;

	input->fd = fd;
	input->window = g_malloc(WINDOW_BYTES);
	if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode)) {
		input->seekable = true;
		input->size = (uint64_t)status.st_size;
		input->modified = status.st_mtime;
	}
	return input;
}

void gp_input_free(struct gp_input *input)
{
	if (!input)
		return;
	close(input->fd);
	g_free(input->window);
	g_free(input);
}

static bool fill(struct gp_input *input)
{
	size_t held = input->end - input->start;
	ssize_t got;

	memmove(input->window, input->window + input->start, held);
	input->start = 0;
	input->end = held;
	do {
		got = input->seekable ? pread(input->fd, input->window + held, WINDOW_BYTES - held,
					      (off_t)(input->position + held))
				      : read(input->fd, input->window + held, WINDOW_BYTES - held);
	} while (got < 0 && errno == EINTR);
	if (got < 0)
		input->failure = errno;
	if (got <= 0)
		return false;
	input->end += (size_t)got;
	return true;
}

const uint8_t *gp_input_peek(struct gp_input *input, size_t size)
{
	while (input->end - input->start < size)
		if (!fill(input))
			return NULL;
	return input->window + input->start;
}

void gp_input_seek(struct gp_input *input, uint64_t position)
{
	input->position = MIN(position, input->size);
	input->start = input->end = 0;
}

bool gp_input_skip(struct gp_input *input, uint64_t size, GByteArray *copy)
{
	if (input->seekable && !copy && size > input->end - input->start) {
		if (input->position > input->size || size > input->size - input->position)
			return false;
		gp_input_seek(input, input->position + size);
		return true;
	}
	while (size > 0) {
		size_t part;

		if (input->start == input->end && !fill(input))
			return false;
		part = MIN(size, input->end - input->start);
		if (copy)
			g_byte_array_append(copy, input->window + input->start, (guint)part);
		input->start += part;
		input->position += part;
		size -= part;
	}
	return true;
}

GBytes *gp_input_read_at(struct gp_input *input, uint64_t position, uint64_t size)
{
	g_autofree uint8_t *data = NULL;

	if (position > input->size || size > input->size - position)
		return NULL;
	data = g_malloc(size + 1);
	if (pread(input->fd, data, size, (off_t)position) != (ssize_t)size)
		return NULL;
	return g_bytes_new_take(g_steal_pointer(&data), size);
}

struct gp_error *gp_input_spool(struct gp_input *input)
{
	static const char remedy[] = "name the file with -i, or point TMPDIR at a place with room";
	g_autofree char *path = g_build_filename(g_get_tmp_dir(), "gateprof-XXXXXX", NULL);
	int fd = g_mkstemp_full(path, O_RDWR | O_CLOEXEC, 0600);

	if (fd < 0)
		return gp_error_errno(errno, remedy, "cannot create %s", path);
	g_unlink(path);
	while (input->start < input->end || fill(input)) {
		ssize_t put = write(fd, input->window + input->start, input->end - input->start);

		if (put < 0) {
			int number = errno;

			close(fd);
			return gp_error_errno(number, remedy, "cannot copy the input to %s", path);
		}
		input->start += (size_t)put;
		input->size += (uint64_t)put;
	}
	close(input->fd);
	input->fd = fd;
	input->seekable = true;
	gp_input_seek(input, 0);
	return NULL;
}
