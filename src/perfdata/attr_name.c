/* Names for the events of a file that stores none. */
#include "perfdata/metadata.h"

#include <inttypes.h>

static const char *const hardware[] = {
	"cycles",
	"instructions",
	"cache-references",
	"cache-misses",
	"branches",
	"branch-misses",
	"bus-cycles",
	"stalled-cycles-frontend",
	"stalled-cycles-backend",
	"ref-cycles",
};

static const char *const software[] = {
	"cpu-clock",	    "task-clock",   "page-faults",  "context-switches",
	"cpu-migrations",   "minor-faults", "major-faults", "alignment-faults",
	"emulation-faults", "dummy",	    "bpf-output",   "cgroup-switches",
};

static const char *const caches[] = { "L1-dcache", "L1-icache", "LLC", "dTLB",
				      "iTLB",	   "branch",	"node" };

static const char *const cache_accesses[][2] = {
	{ "loads", "load-misses" },
	{ "stores", "store-misses" },
	{ "prefetches", "prefetch-misses" },
};

static bool append_generic(GString *name, const struct perf_event_attr *attr)
{
	/* On a hybrid CPU the upper half names the kind of core. */
	uint32_t config = (uint32_t)attr->config;
	uint32_t cache = config & 0xff, access = config >> 8 & 0xff, missed = config >> 16;

	if (attr->type == PERF_TYPE_HARDWARE && config < G_N_ELEMENTS(hardware))
		g_string_append(name, hardware[config]);
	else if (attr->type == PERF_TYPE_SOFTWARE && config < G_N_ELEMENTS(software))
		g_string_append(name, software[config]);
	else if (attr->type == PERF_TYPE_HW_CACHE && cache < G_N_ELEMENTS(caches) &&
		 access < G_N_ELEMENTS(cache_accesses) && missed < 2)
		g_string_append_printf(name, "%s-%s", caches[cache],
				       cache_accesses[access][missed]);
	else if (attr->type == PERF_TYPE_RAW)
		g_string_append_printf(name, "r%" PRIx64, (uint64_t)attr->config);
	else if (attr->type == PERF_TYPE_BREAKPOINT)
		g_string_append_printf(name, "mem:0x%" PRIx64, (uint64_t)attr->bp_addr);
	return name->len > 0;
}

static void append_modifiers(GString *name, const struct perf_event_attr *attr)
{
	bool by_level = attr->exclude_kernel || attr->exclude_user || attr->exclude_hv;
	/* perf's parser excludes guests unless a level or a precision was asked for. */
	bool by_machine =
		attr->exclude_host || attr->exclude_guest == (by_level || attr->precise_ip);
	g_autofree char *modifiers =
		g_strdup_printf("%s%s%s%.*s%s%s", by_level && !attr->exclude_kernel ? "k" : "",
				by_level && !attr->exclude_user ? "u" : "",
				by_level && !attr->exclude_hv ? "h" : "", (int)attr->precise_ip,
				"ppp", by_machine && !attr->exclude_host ? "H" : "",
				by_machine && !attr->exclude_guest ? "G" : "");

	if (*modifiers)
		g_string_append_printf(name, ":%s", modifiers);
}

char *gp_attr_name(const struct perf_event_attr *attr, const char *pmu)
{
	GString *name = g_string_new(NULL);

	if (append_generic(name, attr))
		append_modifiers(name, attr);
	else if (pmu)
		g_string_printf(name, "%s/config=0x%" PRIx64 "/", pmu, (uint64_t)attr->config);
	else
		g_string_printf(name, "type-%u/config=0x%" PRIx64 "/", attr->type,
				(uint64_t)attr->config);
	return g_string_free(name, FALSE);
}
