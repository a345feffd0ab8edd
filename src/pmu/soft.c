#include "pmu/soft.h"

#include "pmu/settings.h"

#include <stdio.h>
#include <string.h>

const struct gp_soft_event gp_soft_events[] = {
	{ "soft-instructions", "Instructions inside gates, counted exactly without a counter" },
	{ "soft-branches", "Branches inside gates, counted exactly without a counter" },
	{ NULL },
};

int gp_soft_event_named(const char *name)
{
	for (int i = 0; gp_soft_events[i].name; i++)
		if (g_ascii_strcasecmp(name, gp_soft_events[i].name) == 0)
			return i;
	return -1;
}

struct gp_error *gp_soft_event_resolve(const struct gp_event_spec *spec, GPtrArray *events)
{
	const char *head = gp_soft_events[gp_soft_event_named(spec->head)].name;
	g_autofree char *modifiers = g_strconcat(spec->modifiers, spec->group_modifiers, NULL);
	g_autofree char *name = gp_event_spec_text(spec, head, NULL);
	g_autoptr(gp_event) event = gp_event_new(name, GP_EVENT_SOFTWARE);
	bool is_plain = !modifiers[strspn(modifiers, "u")];

	for (unsigned i = 0; spec->terms && i < spec->terms->len; i++) {
		const struct gp_event_term *term =
			&g_array_index(spec->terms, struct gp_event_term, i);

		is_plain &= gp_term_is(term, "name") || gp_term_is(term, "gate");
	}
	if (!is_plain)
		return gp_event_spec_blame(
			spec, spec->at,
			gp_error_new(GP_ERROR_USAGE, "it takes only ':u', name= and gate=",
				     "'%s' counts user code, and nothing else", head));
	GP_TRY(gp_event_apply_settings(event, spec));
	event->group = -1;
	g_ptr_array_add(events, g_steal_pointer(&event));
	return NULL;
}

int gp_event_soft_index(const struct gp_event *event)
{
	for (int i = 0; !event->parts->len && gp_soft_events[i].name; i++)
		if (g_str_has_prefix(event->text, gp_soft_events[i].name))
			return i;
	return -1;
}

const struct gp_event *gp_events_find_soft(const GPtrArray *events)
{
	for (unsigned i = 0; i < events->len; i++)
		if (gp_event_soft_index(events->pdata[i]) >= 0)
			return events->pdata[i];
	return NULL;
}

/* The words after the colon of the first line of /proc/cpuinfo that has this key. */
static GStrv cpu_words(const char *key)
{
	FILE *file = fopen("/proc/cpuinfo", "re");
	g_autofree char *line = NULL;
	GStrv words = NULL;
	size_t size = 0;

	while (file && !words && getline(&line, &size, file) > 0)
		if (g_str_has_prefix(line, key) && strchr(line, ':'))
			words = g_strsplit(g_strstrip(strchr(line, ':') + 1), " ", -1);
	if (file)
		fclose(file);
	return words ? words : g_new0(char *, 1);
}

char *gp_soft_cpu_note(void)
{
	/* What glibc, compression and cryptography libraries look at. */
	static const char *const features[] = { "sse4_2",      "avx",	  "avx2",     "fma",
						"bmi2",	       "adx",	  "erms",     "fsrm",
						"rtm",	       "aes",	  "vaes",     "sha_ni",
						"vpclmulqdq",  "avx512f", "avx512bw", "avx512vl",
						"avx512_vbmi2" };
	g_auto(GStrv) vendor = cpu_words("vendor_id");
	g_auto(GStrv) flags = cpu_words("flags");
	const char *tunables = g_getenv("GLIBC_TUNABLES");
	GString *note = g_string_new(GP_SOFT_CPU_NOTE);

	g_string_append(note, *vendor ? *vendor : "an unknown CPU");
	for (size_t i = 0; i < G_N_ELEMENTS(features); i++)
		if (g_strv_contains((const char *const *)flags, features[i]))
			g_string_append_printf(note, " %s", features[i]);
	if (tunables && *tunables)
		g_string_append_printf(note, " GLIBC_TUNABLES=%s", tunables);
	return g_string_free(note, FALSE);
}
