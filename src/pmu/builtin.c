#include "pmu/builtin.h"

#include <linux/hw_breakpoint.h>
#include <string.h>

#define HARDWARE(name) PERF_TYPE_HARDWARE, PERF_COUNT_HW_##name
#define SOFTWARE(name) PERF_TYPE_SOFTWARE, PERF_COUNT_SW_##name

/* The kernel's driver chooses which cache the generic events count. */
#ifdef __aarch64__
#define GENERIC_CACHE "the L1 data cache"
#else
#define GENERIC_CACHE "the last-level cache on Intel, the L2 cache on AMD"
#endif

const struct gp_builtin gp_builtins[] = {
	{ "cycles", "cpu-cycles", HARDWARE(CPU_CYCLES), "CPU cycles" },
	{ "instructions", NULL, HARDWARE(INSTRUCTIONS), "Instructions retired" },
	{ "cache-references", NULL, HARDWARE(CACHE_REFERENCES), "Accesses to " GENERIC_CACHE },
	{ "cache-misses", NULL, HARDWARE(CACHE_MISSES), "Misses in " GENERIC_CACHE },
	{ "branches", "branch-instructions", HARDWARE(BRANCH_INSTRUCTIONS), "Branches retired" },
	{ "branch-misses", NULL, HARDWARE(BRANCH_MISSES), "Branches mispredicted" },
	{ "bus-cycles", NULL, HARDWARE(BUS_CYCLES), "Cycles of the bus clock" },
	{ "stalled-cycles-frontend", "idle-cycles-frontend", HARDWARE(STALLED_CYCLES_FRONTEND),
	  "Cycles spent waiting for instructions" },
	{ "stalled-cycles-backend", "idle-cycles-backend", HARDWARE(STALLED_CYCLES_BACKEND),
	  "Cycles spent waiting to execute" },
	{ "ref-cycles", NULL, HARDWARE(REF_CPU_CYCLES), "Cycles at the nominal frequency" },
	{ "cpu-clock", NULL, SOFTWARE(CPU_CLOCK), "Time on a CPU, by the CPU's clock" },
	{ "task-clock", NULL, SOFTWARE(TASK_CLOCK), "Time on a CPU" },
	{ "page-faults", "faults", SOFTWARE(PAGE_FAULTS), "Page faults" },
	{ "minor-faults", NULL, SOFTWARE(PAGE_FAULTS_MIN), "Page faults that needed no I/O" },
	{ "major-faults", NULL, SOFTWARE(PAGE_FAULTS_MAJ), "Page faults that waited for I/O" },
	{ "context-switches", "cs", SOFTWARE(CONTEXT_SWITCHES), "Times a thread left its CPU" },
	{ "cpu-migrations", "migrations", SOFTWARE(CPU_MIGRATIONS), "Moves to another CPU" },
	{ "cgroup-switches", NULL, SOFTWARE(CGROUP_SWITCHES), "Switches to another cgroup" },
	{ "alignment-faults", NULL, SOFTWARE(ALIGNMENT_FAULTS), "Unaligned accesses mended" },
	{ "emulation-faults", NULL, SOFTWARE(EMULATION_FAULTS), "Instructions emulated" },
	{ "dummy", NULL, SOFTWARE(DUMMY), "Counts nothing" },
	{ "bpf-output", NULL, SOFTWARE(BPF_OUTPUT), "Records written by BPF programs" },
	{ NULL },
};

/* Each row is indexed by the kernel's number, and starts with its usual spellings. */
typedef const char *const spellings[7];

static spellings caches[] = {
	{ "L1-dcache", "l1-d", "l1d", "L1-data" },
	{ "L1-icache", "l1-i", "l1i", "L1-instruction" },
	{ "LLC", "L2" },
	{ "dTLB", "d-tlb", "Data-TLB" },
	{ "iTLB", "i-tlb", "Instruction-TLB" },
	{ "branch", "bpu", "btb", "bpc" },
	{ "node" },
};

static spellings operations[] = {
	{ "loads", "load", "read" },
	{ "stores", "store", "write" },
	{ "prefetches", "prefetch", "speculative-read", "speculative-load" },
};

static spellings outcomes[] = {
	{ "refs", "Reference", "ops", "access" },
	{ "misses", "miss" },
};

static bool cache_does(int cache, int operation)
{
	if (cache == PERF_COUNT_HW_CACHE_ITLB || cache == PERF_COUNT_HW_CACHE_BPU)
		return operation == PERF_COUNT_HW_CACHE_OP_READ;
	return cache != PERF_COUNT_HW_CACHE_L1I || operation != PERF_COUNT_HW_CACHE_OP_WRITE;
}

/* Takes one word of a table, after `lead`, off `*text`. Returns its row, or -1. */
static int take_word(const char **text, const char *lead, spellings *table, int rows,
		     GString *spelt)
{
	for (int row = 0; row < rows; row++) {
		for (const char *const *word = table[row]; *word; word++) {
			g_autofree char *wanted = g_strconcat(lead, *word, NULL);
			size_t length = strlen(wanted);

			if (g_ascii_strncasecmp(*text, wanted, length) != 0 ||
			    ((*text)[length] && (*text)[length] != '-'))
				continue;
			*text += length;
			g_string_append(spelt, wanted);
			return row;
		}
	}
	return -1;
}

static char *cache_event(const char *name, struct perf_event_attr *attr)
{
	g_autoptr(GString) spelt = g_string_new(NULL);
	int cache = take_word(&name, "", caches, G_N_ELEMENTS(caches), spelt);
	int operation = take_word(&name, "-", operations, G_N_ELEMENTS(operations), spelt);
	int outcome = take_word(&name, "-", outcomes, G_N_ELEMENTS(outcomes), spelt);

	if (operation < 0)
		operation = take_word(&name, "-", operations, G_N_ELEMENTS(operations), spelt);
	operation = MAX(operation, 0);
	if (cache < 0 || *name || !cache_does(cache, operation))
		return NULL;
	attr->type = PERF_TYPE_HW_CACHE;
	attr->config = (unsigned)(cache | operation << 8 | MAX(outcome, 0) << 16);
	return g_strdup(spelt->str);
}

char *gp_builtin_event(const char *name, struct perf_event_attr *attr)
{
	for (const struct gp_builtin *builtin = gp_builtins; builtin->name; builtin++) {
		if (g_ascii_strcasecmp(name, builtin->name) != 0 &&
		    (!builtin->alias || g_ascii_strcasecmp(name, builtin->alias) != 0))
			continue;
		attr->type = builtin->type;
		attr->config = builtin->config;
		return g_ascii_strdown(name, -1);
	}
	return cache_event(name, attr);
}

GPtrArray *gp_cache_event_names(void)
{
	GPtrArray *names = g_ptr_array_new_with_free_func(g_free);

	for (int cache = 0; cache < (int)G_N_ELEMENTS(caches); cache++) {
		for (int i = 0; i < (int)G_N_ELEMENTS(operations); i++) {
			const char *name = caches[cache][0];

			if (!cache_does(cache, i))
				continue;
			g_ptr_array_add(names, g_strdup_printf("%s-%s", name, operations[i][0]));
			g_ptr_array_add(names,
					g_strdup_printf("%s-%s-misses", name, operations[i][1]));
		}
	}
	return names;
}

bool gp_raw_event(const char *name, uint64_t *config)
{
	size_t prefix = g_ascii_strncasecmp(name, "r0x", 3) == 0 ? 3 : 1;
	guint64 value;

	if (g_ascii_tolower(*name) != 'r' ||
	    !g_ascii_string_to_unsigned(name + prefix, 16, 0, G_MAXUINT64, &value, NULL))
		return false;
	*config = value;
	return true;
}

static struct gp_error *bad_breakpoint(const char *message)
{
	return gp_error_new(GP_ERROR_USAGE, "write mem:ADDRESS[/LENGTH][:r|w|rw|x]", "%s", message);
}

struct gp_error *gp_breakpoint_event(const char *text, struct perf_event_attr *attr)
{
	static const struct {
		const char *name;
		unsigned type;
	} accesses[] = {
		{ "", HW_BREAKPOINT_RW },    { ":r", HW_BREAKPOINT_R },	  { ":w", HW_BREAKPOINT_W },
		{ ":rw", HW_BREAKPOINT_RW }, { ":wr", HW_BREAKPOINT_RW }, { ":x", HW_BREAKPOINT_X },
	};
	char *end = NULL;

	attr->type = PERF_TYPE_BREAKPOINT;
	attr->bp_addr =
		g_ascii_strtoull(text, &end, g_ascii_tolower(text[!!*text]) == 'x' ? 16 : 10);
	if (!g_ascii_isdigit(*text) || attr->bp_addr == G_MAXUINT64)
		return bad_breakpoint("a breakpoint needs an address");
	if (*end == '/') {
		attr->bp_len = g_ascii_strtoull(end + 1, &end, 10);
		if (attr->bp_len > 8 || __builtin_popcountll(attr->bp_len) != 1)
			return bad_breakpoint("a breakpoint is 1, 2, 4 or 8 bytes long");
	}
	for (size_t i = 0; i < G_N_ELEMENTS(accesses); i++)
		if (g_ascii_strcasecmp(end, accesses[i].name) == 0)
			attr->bp_type = accesses[i].type;
	if (!attr->bp_type)
		return bad_breakpoint("cannot read this breakpoint");
	if (!attr->bp_len)
		attr->bp_len =
			attr->bp_type == HW_BREAKPOINT_X ? sizeof(long) : HW_BREAKPOINT_LEN_4;
	return NULL;
}
