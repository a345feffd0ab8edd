/* Sampling's lines of --dry-run. */
#include "plan/sampling.h"

#include "arch/regs.h"

#include <inttypes.h>

static const char *const stack_methods[] = {
	[GP_STACKS_FP] = "by frame pointers",
	[GP_STACKS_DWARF] = "copied into the recording",
	[GP_STACKS_WHOLE] = "unwound while recording",
};

static void describe_sharing(const struct gp_sampling *sampling, const struct gp_subscription *s,
			     GString *out)
{
	uint64_t shortest = s->period;
	unsigned sharers = 0;

	for (unsigned i = 0; s->shared && i < sampling->subscriptions->len; i++) {
		const struct gp_subscription *other = sampling->subscriptions->pdata[i];

		if (other->shared && gp_same_source(s, other)) {
			shortest = MIN(shortest, other->period);
			sharers++;
		}
	}
	if (sharers > 1)
		g_string_append_printf(out, ", one of %u on a shared sampler of period %" PRIu64,
				       sharers, shortest);
}

static void describe_subscription(const struct gp_sampling *sampling,
				  const struct gp_subscription *s, GString *out)
{
	g_autoptr(GString) line = g_string_new(s->event->name);

	if (s->off_cpu)
		g_string_append(line, ": every sleep");
	else if (s->period)
		g_string_append_printf(line, ": period %" PRIu64, s->period);
	else
		g_string_append_printf(line, ": %" PRIu64 " a second", s->frequency);
	describe_sharing(sampling, s, line);
	if (s->event->pid)
		g_string_append_printf(line, ", process %d", s->event->pid);
	if (s->event->thread)
		g_string_append_printf(line, ", thread %s", s->event->thread);
	if (s->stacks)
		g_string_append_printf(line, ", stacks %s", stack_methods[s->stacks]);
	if (s->stack_bytes)
		g_string_append_printf(line, " (%u bytes)", s->stack_bytes);
	for (unsigned i = 0; i < s->readings->len; i++) {
		const struct gp_event *read =
			sampling->plan->events->pdata[g_array_index(s->readings, unsigned, i)];

		g_string_append_printf(line, ", reads %s", read->name);
	}

	g_autofree char *shown = gp_printable(line->str);

	g_string_append_printf(out, "  %s\n", shown);
}

static void describe_registers(const char *label, uint64_t mask, GString *out)
{
	if (!mask)
		return;
	g_string_append_printf(out, "  %s registers:", label);
	for (; mask; mask &= mask - 1)
		g_string_append_printf(
			out, " %s", gp_registers_native()->registers[__builtin_ctzll(mask)].name);
	g_string_append_c(out, '\n');
}

void gp_sampling_describe(const struct gp_sampling *sampling, GString *out)
{
	const struct gp_subscription *first = sampling->subscriptions->pdata[0];

	g_string_append(out, "sampling\n");
	for (unsigned i = 0; i < sampling->subscriptions->len; i++)
		describe_subscription(sampling, sampling->subscriptions->pdata[i], out);
	if (sampling->fields & PERF_SAMPLE_ADDR)
		g_string_append(out, "  with data addresses and sources\n");
	if (sampling->fields & PERF_SAMPLE_WEIGHT_STRUCT)
		g_string_append(out, "  with latencies\n");
	describe_registers("user", first->user_regs, out);
	describe_registers("interrupt", first->intr_regs, out);
	if (sampling->ring_bytes)
		g_string_append_printf(out, "  %zu KiB of buffer on each CPU\n",
				       sampling->ring_bytes / 1024);
	for (unsigned i = 0; i < sampling->notes->len; i++) {
		g_autofree char *shown = gp_printable(sampling->notes->pdata[i]);

		g_string_append_printf(out, "  note: %s\n", shown);
	}
}
