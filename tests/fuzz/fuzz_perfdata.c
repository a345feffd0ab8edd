/* Reads the input as a recording, asks everything of each sample, and views the profile. */
#include <gateprof/profile.h>

#include <glib.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static size_t checksum;

static void touch(const char *text)
{
	checksum += text ? strlen(text) : 0;
}

static bool visit_sample(void *profile, const struct gp_sample *sample)
{
	for (enum gp_sample_part part = GP_PART_USER_REGS; part <= GP_PART_BRANCHES; part++) {
		const struct gp_field *fields;
		size_t count = gp_sample_fields(sample, part, &fields);

		for (size_t i = 0; i < count; i++) {
			touch(fields[i].name);
			touch(fields[i].text);
		}
	}
	g_assert(sample->n_frames > 0);
	touch(sample->frames[sample->n_frames - 1]->function->name);
	touch(sample->comm);
	touch(gp_sample_raw_kind(sample));
	gp_profile_add(profile, sample);
	return true;
}

static void visit_span(void *profile, const struct gp_recorded_span *span)
{
	gp_profile_add_span(profile, span);
}

static void view(struct gp_profile *profile, const struct gp_recording *recording)
{
	struct gp_profile_query query = { sizeof(query), 0, GP_ANY_GATE, .keys = ~0u,
					  .children = true };
	struct gp_profile_view *rows = gp_profile_rows(profile, &query);
	const struct gp_profile_row *first = gp_profile_view_row(rows, 0);
	const struct gp_recorded_span *slowest = gp_profile_slowest(profile, 0, 0);

	g_assert(gp_profile_view_total(rows).samples == gp_recording_event(recording, 0)->samples);
	if (slowest) {
		query.gate = 0;
		query.span = slowest->id.span;
	}
	if (first)
		gp_profile_view_free(gp_profile_callers(profile, &query, first->frame->function));
	gp_profile_view_free(gp_profile_tree(profile, &query, 0.01));
	gp_profile_view_free(rows);
	for (size_t i = 0; gp_recording_warning(recording, i); i++)
		touch(gp_recording_warning(recording, i));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct gp_profile_options options = { sizeof(options), .keys = ~0u, .slowest = 2 };
	struct gp_profile *profile = gp_profile_new(&options);
	struct gp_recording_visitor visitor = { sizeof(visitor), profile, visit_sample,
						visit_span };
	struct gp_recording *recording = NULL;
	int fd = memfd_create("recording", MFD_CLOEXEC);
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);

	/* A made-up build id is nothing to ask a server about. */
	g_unsetenv("DEBUGINFOD_URLS");
	if (write(fd, data, size) == (ssize_t)size)
		gp_error_free(gp_recording_open(path, &recording));
	if (recording) {
		gp_error_free(gp_recording_read(recording, &visitor));
		view(profile, recording);
	}
	gp_profile_free(profile);
	gp_recording_free(recording);
	close(fd);
	return 0;
}
