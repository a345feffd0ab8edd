#include "base/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define BUFFER_BYTES 65536

struct gp_output {
	char *path;	 /* as the user knows it */
	char *target;	 /* the file to replace; NULL when writing directly */
	char *temporary; /* exists while `fd` is open */
	int fd;
	int failure;	     /* the first errno since the last commit */
	bool is_stream_file; /* a regular file that grows in place, and has not been written yet */
	bool is_private;
	GString *buffer;
};

int64_t gp_own_rank(void)
{
	/* Slurm is last: under an mpirun in a Slurm job, its number is the launcher's. */
	static const char *const variables[] = { "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK",
						 "MV2_COMM_WORLD_RANK", "SLURM_PROCID" };

	for (size_t i = 0; i < G_N_ELEMENTS(variables); i++) {
		const char *text = g_getenv(variables[i]);
		gint64 rank;

		if (text && g_ascii_string_to_signed(text, 10, 0, INT32_MAX, &rank, NULL))
			return rank;
	}
	return -1;
}

struct gp_error *gp_output_expand(const char *pattern, char **path)
{
	g_autoptr(GString) out = g_string_new(NULL);

	for (const char *at = pattern; *at; at++) {
		if (at[0] != '%' || !at[1] || !strchr("hpr%", at[1]))
			g_string_append_c(out, *at);
		else if (*++at == '%')
			g_string_append_c(out, '%');
		else if (*at == 'h')
			g_string_append(out, g_get_host_name());
		else if (*at == 'p')
			g_string_append_printf(out, "%d", getpid());
		else if (gp_own_rank() >= 0)
			g_string_append_printf(out, "%" G_GINT64_FORMAT, gp_own_rank());
		else
			return gp_error_new(GP_ERROR_USAGE,
					    "run under mpirun or srun, or use %h and %p",
					    "'%s' has %%r, and this process has no rank", pattern);
	}
	*path = g_string_free(g_steal_pointer(&out), FALSE);
	return NULL;
}

/* Opening such a name anew would cut short a file that the shell redirected to. */
static int descriptor_named(const char *path)
{
	static const char *const folders[] = { "/dev/fd/", "/proc/self/fd/" };
	gint64 fd;

	if (g_str_equal(path, "-") || g_str_equal(path, "/dev/stdout"))
		return STDOUT_FILENO;
	if (g_str_equal(path, "/dev/stderr"))
		return STDERR_FILENO;
	for (size_t i = 0; i < G_N_ELEMENTS(folders); i++)
		if (g_str_has_prefix(path, folders[i]) &&
		    g_ascii_string_to_signed(path + strlen(folders[i]), 10, 0, INT_MAX, &fd, NULL))
			return (int)fd;
	return -1;
}

/* The kernel follows the link, not we, so that its rules for links in /tmp apply. */
static int find_target(struct gp_output *output)
{
	g_autofree char *opened = NULL;
	int fd;

	if (!g_file_test(output->path, G_FILE_TEST_IS_SYMLINK)) {
		output->target = g_strdup(output->path);
		return 0;
	}
	fd = open(output->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
	if (fd < 0)
		return errno;
	opened = g_strdup_printf("/proc/self/fd/%d", fd);
	output->target = g_file_read_link(opened, NULL);
	close(fd);
	return output->target ? 0 : ENOENT;
}

/* The name does not end as the target's does, so nothing that collects *.prom reads it. */
static int create_temporary(struct gp_output *output)
{
	g_autofree char *folder = g_path_get_dirname(output->target);
	struct stat old;

	g_free(output->temporary);
	output->temporary = g_build_filename(folder, ".gateprof-XXXXXX", NULL);
	output->fd = g_mkstemp_full(output->temporary, O_WRONLY | O_CLOEXEC,
				    output->is_private ? 0600 : 0666);
	if (output->fd < 0)
		return errno;
	/* Another user may have put a file there in advance, to have its mode copied. */
	if (!output->is_private && stat(output->target, &old) == 0 && old.st_uid == geteuid())
		fchmod(output->fd, old.st_mode & 0777);
	return 0;
}

static void drop_temporary(struct gp_output *output)
{
	if (output->fd < 0 || !output->temporary)
		return;
	close(output->fd);
	unlink(output->temporary);
	output->fd = -1;
}

/* Returns 0 or an errno. */
static int prepare(struct gp_output *output, unsigned flags)
{
	int named = descriptor_named(output->path);
	struct stat status;
	bool exists;
	int failure;

	if (named >= 0) {
		output->fd = fcntl(named, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
		return output->fd < 0 ? errno : 0;
	}
	exists = stat(output->path, &status) == 0;
	if (!exists && (errno != ENOENT || !*output->path))
		return errno;
	if (flags & GP_OUTPUT_STREAM || (exists && !S_ISREG(status.st_mode))) {
		output->fd = open(output->path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY, 0666);
		output->is_stream_file = !exists || S_ISREG(status.st_mode);
		return output->fd < 0 ? errno : 0;
	}
	if (exists && faccessat(AT_FDCWD, output->path, W_OK, AT_EACCESS) < 0)
		return errno;
	failure = find_target(output);
	if (output->target)
		failure = create_temporary(output);
	drop_temporary(output);
	return failure;
}

struct gp_error *gp_output_open(const char *pattern, unsigned flags, struct gp_output **out)
{
	g_autoptr(gp_output) output = g_new0(struct gp_output, 1);
	int failure;

	output->fd = -1;
	output->buffer = g_string_new(NULL);
	GP_TRY(gp_output_expand(pattern, &output->path));
	failure = prepare(output, flags);
	if (failure)
		return gp_error_errno(failure, "name a file in a directory that you may write to",
				      "cannot write '%s'", output->path);
	*out = g_steal_pointer(&output);
	return NULL;
}

const char *gp_output_path(const struct gp_output *output)
{
	return output->path;
}

void gp_output_make_private(struct gp_output *output)
{
	/* Others may have the stream's file open already, so a change of its mode is not enough. */
	if (output->is_stream_file && !output->is_private) {
		close(output->fd);
		output->fd = -1;
		output->failure = find_target(output);
	}
	output->is_private = true;
}

static int write_all(int fd, const char *data, size_t size)
{
	while (size) {
		ssize_t written = TEMP_FAILURE_RETRY(write(fd, data, size));

		if (written < 0)
			return errno;
		data += written;
		size -= written;
	}
	return 0;
}

/* The old contents go only now, so that a run which never starts keeps them. */
static int start_stream(struct gp_output *output)
{
	if (output->target ? rename(output->temporary, output->target) : ftruncate(output->fd, 0))
		return errno;
	g_clear_pointer(&output->target, g_free);
	output->is_stream_file = false;
	return 0;
}

static void flush(struct gp_output *output)
{
	if (!output->failure && output->target && output->fd < 0)
		output->failure = create_temporary(output);
	if (!output->failure && output->is_stream_file)
		output->failure = start_stream(output);
	if (!output->failure)
		output->failure = write_all(output->fd, output->buffer->str, output->buffer->len);
	g_string_truncate(output->buffer, 0);
}

void gp_output_write(struct gp_output *output, const void *data, size_t size)
{
	g_string_append_len(output->buffer, data, (gssize)size);
	if (output->buffer->len >= BUFFER_BYTES)
		flush(output);
}

void gp_output_drain(struct gp_output *output, GString *text)
{
	gp_output_write(output, text->str, text->len);
	g_string_truncate(text, 0);
}

void gp_output_drain_if_long(struct gp_output *output, GString *text)
{
	if (output && text->len >= BUFFER_BYTES)
		gp_output_drain(output, text);
}

static int replace_target(struct gp_output *output)
{
	/* A network file system reports a full disk only at the close. */
	int failure =
		close(output->fd) < 0 || rename(output->temporary, output->target) < 0 ? errno : 0;

	if (failure)
		unlink(output->temporary);
	output->fd = -1;
	return failure;
}

struct gp_error *gp_output_commit(struct gp_output *output)
{
	int failure;

	flush(output);
	failure = output->failure;
	output->failure = 0;
	if (output->target && failure)
		drop_temporary(output);
	else if (output->target)
		failure = replace_target(output);
	return failure ? gp_error_errno(failure, NULL, "cannot write '%s'", output->path) : NULL;
}

void gp_output_free(struct gp_output *output)
{
	if (!output)
		return;
	if (output->target)
		drop_temporary(output);
	else if (output->fd >= 0)
		close(output->fd);
	g_string_free(output->buffer, TRUE);
	g_free(output->temporary);
	g_free(output->target);
	g_free(output->path);
	g_free(output);
}
