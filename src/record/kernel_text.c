#include "record/kernel_text.h"

#include <stdio.h>
#include <string.h>

enum role {
	ORDINARY,
	SOFTIRQ,
	HARDIRQ,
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

/* A line of kallsyms: "ADDRESS TYPE NAME", and for a module a tab and its name. */
static bool next_symbol(FILE *file, char *line, int size, uint64_t *address, const char **name)
{
	char *end;

	if (!fgets(line, size, file))
		return false;
	*address = strtoull(line, &end, 16);
	*name = strlen(end) > 3 ? end + 3 : "";
	line[strcspn(line, "\n")] = '\0';
	return true;
}

uint64_t gp_kernel_text_start(const char **symbol)
{
	FILE *file = fopen("/proc/kallsyms", "re");
	uint64_t address, start = 0;
	const char *name;
	char line[1024];

	if (!file)
		return 0;
	while (next_symbol(file, line, sizeof(line), &address, &name)) {
		if (start && address != start)
			break;
		if (strcmp(name, "_text") != 0 && strcmp(name, "_stext") != 0)
			continue;
		*symbol = name[1] == 't' ? "_text" : "_stext";
		start = address;
		if (!start || name[1] == 't')
			break;
	}
	fclose(file);
	return start;
}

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
	const char *name;
	FILE *file = gp_kernel_text_start(&name) ? fopen("/proc/kallsyms", "re") : NULL;
	struct boundary last = { 0, ORDINARY }, next;
	char line[1024], buffer[16384];

	text->boundaries = g_array_new(false, false, sizeof(struct boundary));
	if (!file)
		return text;
	/* /proc suggests a kilobyte, which makes for thousands of reads. */
	setvbuf(file, buffer, _IOFBF, sizeof(buffer));
	/* The kernel's own code comes first, and in order. */
	while (next_symbol(file, line, sizeof(line), &next.address, &name) &&
	       strcmp(name, "_etext") != 0 && !strchr(name, '\t')) {
		next.role = role_of(name);
		if (next.role == last.role || (next.address == last.address && !next.role))
			continue;
		g_array_append_val(text->boundaries, next);
		last = next;
	}
	fclose(file);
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
		place.in_probe |= role == PROBE || role == BREAKPOINT;
		place.in_breakpoint |= role == BREAKPOINT;
	}
	return place;
}
