#include "record/kernel_text.h"

#include "linux/kallsyms.h"

enum role {
	ORDINARY,
	SOFTIRQ,
	HARDIRQ,
	RUNS_SOFTIRQS,
	PROBE,
	BREAKPOINT
};

/* A name that ends in '*' is a prefix. Either architecture has only its own. */
static const struct landmark {
	const char *name;
	enum role role;
} landmarks[] = {
	{ "__do_softirq", SOFTIRQ },
	{ "handle_softirqs*", SOFTIRQ },
	{ "__local_bh_enable_ip", RUNS_SOFTIRQS },

	/* Not the entry stubs: they stay on the stack while a thread is preempted or signalled. */
	{ "__sysvec_*", HARDIRQ },
	{ "__common_interrupt", HARDIRQ },
	{ "__handle_irq_event_percpu", HARDIRQ },
	{ "handle_irq_event", HARDIRQ },
	{ "gic_handle_irq", HARDIRQ },
	{ "do_interrupt_handler", HARDIRQ },

	{ "asm_exc_int3", BREAKPOINT },
	{ "asm_exc_debug", PROBE },
	{ "__x64_sys_uretprobe", PROBE },
	{ "__x64_sys_uprobe", PROBE },
	{ "uprobe_notify_resume", PROBE },
	{ "el0_dbg", PROBE },
	{ "el0_brk64", PROBE },
	{ "el0_softstp", PROBE },
	{ "el1_dbg", PROBE },
	{ "el1_brk64", PROBE },
	{ "kprobe_ftrace_handler", PROBE },
	{ "kprobe_dispatcher", PROBE },
	{ "kretprobe_dispatcher", PROBE },
	{ "optimized_callback", PROBE },
	{ "arch_rethook_trampoline*", PROBE },
	{ "__kretprobe_trampoline*", PROBE },
	{ "trace_call_bpf*", PROBE },
	{ "bpf_trace_run*", PROBE },
	{ "__bpf_trace_*", PROBE },
};

/* From its address up to the next boundary's. */
struct boundary {
	uint64_t address;
	enum role role;
};

struct gp_kernel_text {
	GArray *boundaries; /* struct boundary, rising */
};

static enum role role_of(const char *name)
{
	for (size_t i = 0; i < G_N_ELEMENTS(landmarks); i++) {
		const char *wanted = landmarks[i].name, *given = name;

		while (*wanted && *wanted == *given)
			wanted++, given++;
		/* The compiler's clones are called NAME.isra.0 and the like. */
		if (*wanted == '*' || (!*wanted && (!*given || *given == '.')))
			return landmarks[i].role;
	}
	return ORDINARY;
}

struct gp_kernel_text *gp_kernel_text_new(void)
{
	struct gp_kernel_text *text = g_new0(struct gp_kernel_text, 1);
	struct boundary last = { 0, ORDINARY };
	g_autoptr(gp_kallsyms) symbols = NULL;
	struct gp_kallsym symbol;

	text->boundaries = g_array_new(false, false, sizeof(struct boundary));
	if (gp_kallsyms_text_start(&symbol.name))
		gp_error_free(gp_kallsyms_open(&symbols));
	while (symbols && gp_kallsyms_next(symbols, &symbol) && !symbol.module &&
	       !g_str_equal(symbol.name, "_etext")) {
		struct boundary next = { symbol.address, role_of(symbol.name) };

		if (next.role == last.role || (next.address == last.address && !next.role))
			continue;
		g_array_append_val(text->boundaries, next);
		last = next;
	}
	return text;
}

void gp_kernel_text_free(struct gp_kernel_text *text)
{
	if (!text)
		return;
	g_array_unref(text->boundaries);
	g_free(text);
}

static enum role role_at(const struct gp_kernel_text *text, uint64_t address)
{
	const struct boundary *boundaries = (const struct boundary *)text->boundaries->data;
	size_t low = 0, high = text->boundaries->len;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (boundaries[middle].address <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low ? boundaries[low - 1].role : ORDINARY;
}

struct gp_kernel_place gp_kernel_text_place(const struct gp_kernel_text *text,
					    const uint64_t *frames, size_t count)
{
	struct gp_kernel_place place = { GP_CONTEXTS };

	if (!text->boundaries->len || !count)
		return place;
	place.context = GP_CONTEXT_TASK;
	for (size_t i = 0; i < count; i++) {
		/* A return address may be the first byte of the next function. */
		enum role role = role_at(text, frames[i] - (i > 0));

		if (place.context == GP_CONTEXT_TASK && (role == SOFTIRQ || role == HARDIRQ))
			place.context = role == SOFTIRQ ? GP_CONTEXT_SOFTIRQ : GP_CONTEXT_HARDIRQ;
		place.in_own_softirq |=
			role == RUNS_SOFTIRQS && place.context == GP_CONTEXT_SOFTIRQ;
		place.in_probe |= role == PROBE || role == BREAKPOINT;
		place.in_breakpoint |= role == BREAKPOINT;
	}
	return place;
}
