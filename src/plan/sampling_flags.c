/* record's flags, from text to numbers. */
#include "plan/sampling.h"

#include "arch/regs.h"
#include "spec/words.h"

#include <string.h>
#include <unistd.h>

#define DWARF_STACK_BYTES 16384
#define MAX_RING_BYTES (1ull << 30)

uint64_t gp_max_sample_rate(void)
{
	g_autofree char *text = NULL;

	if (!g_file_get_contents("/proc/sys/kernel/perf_event_max_sample_rate", &text, NULL, NULL))
		return 100000;
	return MAX(g_ascii_strtoull(text, NULL, 10), 1);
}

static struct gp_error *read_rate(struct gp_subscription *defaults, const struct gp_spec *spec)
{
	if (spec->frequency && spec->period)
		return gp_error_new(GP_ERROR_USAGE,
				    "give one, or give each event a period= or freq= of its own",
				    "-F and -c both say how often to sample");
	defaults->period = spec->period;
	if (!spec->frequency)
		return NULL;

	g_autofree char *text = g_strstrip(g_ascii_strdown(spec->frequency, -1));

	if (!strcmp(text, "max")) {
		defaults->frequency = gp_max_sample_rate();
		return NULL;
	}
	if (g_str_has_suffix(text, "hz"))
		text[strlen(text) - 2] = '\0';

	struct gp_error *error =
		gp_parse_count(g_strstrip(text), 1, UINT32_MAX, &defaults->frequency);

	return error ? gp_error_prefix(error, "-F") : NULL;
}

struct gp_error *gp_sampling_read_call_graph(const char *text, struct gp_subscription *into)
{
	static const char *const names[] = { "no", "fp", "dwarf", "auto", "lbr", NULL };
	g_auto(GStrv) words = gp_split_list(text);
	uint64_t bytes = 0;
	unsigned method;

	GP_TRY(gp_parse_keyword(words[0] ? words[0] : "", names, "call-graph method", &method));
	if (method > GP_STACKS_WHOLE)
		return gp_error_new(GP_ERROR_UNSUPPORTED, "use -g, or --call-graph fp or dwarf",
				    "call stacks from branch records are not supported");
	if (words[1] && (words[2] || method == GP_STACKS_NONE))
		return gp_error_new(GP_ERROR_USAGE,
				    "write fp[,FRAMES], dwarf[,BYTES] or auto[,BYTES]",
				    "too much in the call-graph method '%s'", text);
	if (words[1] && method == GP_STACKS_FP) {
		uint64_t frames;

		GP_TRY(gp_parse_count(words[1], 1, UINT16_MAX, &frames));
		into->max_stack = frames;
	} else if (words[1]) {
		struct gp_error *error = gp_parse_count(words[1], 8, 65528, &bytes);

		if (error)
			return gp_error_prefix(error, "the size of a stack's copy");
	} else if (method >= GP_STACKS_DWARF) {
		bytes = method == GP_STACKS_DWARF ? DWARF_STACK_BYTES : GP_WHOLE_STACK_BYTES;
	}
	into->stacks = method;
	into->stack_bytes = MIN((bytes + 7) & ~7ull, GP_MAX_STACK_BYTES);
	return NULL;
}

/* As in perf: pages, or bytes with a unit; rounded up to a power of two. */
static struct gp_error *read_ring_size(const char *text, size_t *out)
{
	static const char *const units[] = { "b", "k", "m", "g" };
	g_autofree char *lower = g_strstrip(g_ascii_strdown(text, -1));
	char *unit;
	uint64_t count = g_ascii_strtoull(lower, &unit, 10), scale = 0;

	g_strchug(unit);
	if (!*unit)
		scale = getpagesize();
	for (size_t i = 0; *unit && i < G_N_ELEMENTS(units); i++)
		if (*unit == *units[i] &&
		    (!unit[1] || (i && (!strcmp(unit + 1, "b") || !strcmp(unit + 1, "ib")))))
			scale = 1ull << (10 * i);
	if (!g_ascii_isdigit(*lower) || !count || !scale)
		return gp_error_new(GP_ERROR_USAGE, "write pages (128) or a size (512K, 8M)",
				    "-m: '%s' is no size for a buffer", text);
	if (count > MAX_RING_BYTES / scale)
		return gp_error_new(GP_ERROR_LIMIT, "the most is 1G",
				    "-m: %s is too large a buffer for each CPU", text);
	for (*out = getpagesize(); *out < count * scale;)
		*out *= 2;
	return NULL;
}

struct gp_error *gp_sampling_read_registers(const struct gp_spec *spec, struct gp_subscription *s)
{
	const struct gp_register_set *set = gp_registers_native();
	/* The hardware stores user registers too, for a sample that falls in user code. */
	bool precise = gp_event_part(s->event, 0)->attr.precise_ip;

	if (spec->user_regs)
		GP_TRY(gp_registers_parse(set, "--user-regs", spec->user_regs, precise,
					  &s->user_regs));
	if (spec->intr_regs)
		GP_TRY(gp_registers_parse(set, "--intr-regs", spec->intr_regs, precise,
					  &s->intr_regs));
	return NULL;
}

struct gp_error *gp_sampling_read_flags(struct gp_sampling *sampling, const struct gp_spec *spec)
{
	GP_TRY(read_rate(&sampling->defaults, spec));
	if (spec->call_graph || spec->stacks)
		GP_TRY(gp_sampling_read_call_graph(spec->call_graph ? spec->call_graph : "auto",
						   &sampling->defaults));
	if (spec->mmap_pages)
		GP_TRY(read_ring_size(spec->mmap_pages, &sampling->ring_bytes));

	if (spec->data_address || spec->mem)
		sampling->fields |= PERF_SAMPLE_ADDR | PERF_SAMPLE_DATA_SRC;
	if (spec->weight || spec->mem)
		sampling->fields |= PERF_SAMPLE_WEIGHT_STRUCT;
	return NULL;
}
