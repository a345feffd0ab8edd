/*
 * Counts the samples of a recording, gateprof's or perf's, that fell in one function.
 *
 *	cc samples.c $(pkg-config --cflags --libs gateprof) && ./a.out perf.data sqlite3VdbeExec
 */
#include <gateprof/recording.h>
#include <stdio.h>
#include <string.h>

struct search {
	const char *function;
	unsigned long found, all;
};

static bool count(void *context, const struct gp_sample *sample)
{
	struct search *search = context;

	search->all++;
	for (size_t i = 0; i < sample->n_frames; i++) {
		if (strcmp(sample->frames[i]->function->name, search->function) == 0) {
			search->found++;
			break;
		}
	}
	return true;
}

int main(int argc, char **argv)
{
	struct search search = { 0 };
	struct gp_recording_visitor visitor = { sizeof(visitor), &search, .sample = count };
	struct gp_recording *recording;
	struct gp_error *error;
	const char *warning;

	if (argc != 3) {
		fprintf(stderr, "usage: %s RECORDING FUNCTION\n", argv[0]);
		return 2;
	}
	search.function = argv[2];
	error = gp_recording_open(argv[1], &recording);
	if (!error)
		error = gp_recording_read(recording, &visitor);
	if (error) {
		fputs(gp_error_text(error), stderr);
		return 1;
	}
	for (size_t i = 0; (warning = gp_recording_warning(recording, i)); i++)
		fprintf(stderr, "warning: %s\n", warning);
	printf("%lu of %lu samples are in or under %s\n", search.found, search.all, argv[2]);
	gp_recording_free(recording);
	return 0;
}
