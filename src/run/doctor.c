/* What can be measured here. Wherever a facility can be tried, it is, in the way that a run would.
 */
#include "linux/kallsyms.h"
#include "linux/sysfs.h"
#include "pmu/pmu.h"
#include "pmu/sampling.h"
#include "pmu/tracefs.h"

#include <bpf/btf.h>
#include <gateprof/machine.h>
#include <gateprof/run.h>
#include <linux/capability.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#define KERNEL_REMEDY "run as root or with CAP_PERFMON, or 'sysctl kernel.perf_event_paranoid=1'"

/* A check says what works in `detail`, sets `remedy` if only a part does, or returns why none. */
struct answer {
	GString *detail;
	const char *remedy;
};

static struct gp_error *try_event(const char *text, bool whole_cpus, bool *user_only)
{
	g_autoptr(gp_event) event = NULL;

	GP_TRY(gp_event_from_text(text, &event));
	GP_TRY(gp_event_probe(event, whole_cpus));
	if (user_only)
		*user_only = event->user_only;
	return NULL;
}

static bool setting_is(const char *path, const char *value)
{
	g_autofree char *text = gp_sysfs_read("%s", path);

	return g_strcmp0(text, value) == 0;
}

static struct gp_error *check_privilege(struct answer *answer)
{
	static const struct {
		unsigned number;
		const char *name;
	} capabilities[] = {
		{ CAP_PERFMON, "CAP_PERFMON" },	    { CAP_BPF, "CAP_BPF" },
		{ CAP_SYS_ADMIN, "CAP_SYS_ADMIN" }, { CAP_SYS_PTRACE, "CAP_SYS_PTRACE" },
		{ CAP_SYSLOG, "CAP_SYSLOG" },
	};
	g_autoptr(GString) lacking = g_string_new(NULL);
	struct utsname system;

	for (size_t i = 0; i < G_N_ELEMENTS(capabilities); i++)
		if (!gp_has_capability(capabilities[i].number))
			g_string_append_printf(lacking, " %s", capabilities[i].name);
	uname(&system);
	g_string_printf(answer->detail, "user %u on Linux %s %s%s%s", geteuid(), system.release,
			system.machine, lacking->len ? ", without" : "", lacking->str);
	if (lacking->len)
		answer->remedy = "root has them all: CAP_PERFMON counts the kernel and whole CPUs "
				 "(CAP_SYS_ADMIN where perf_event_paranoid is above 2), "
				 "CAP_BPF and CAP_SYS_ADMIN probe, CAP_SYS_PTRACE reads other "
				 "users' processes, CAP_SYSLOG names kernel code";
	return NULL;
}

/* Runs `true` with a gate in the C library. */
static struct gp_error *try_engine(const char *engine)
{
	const char *const arguments[] = { "--engine",	   engine, "--in", "malloc", "-e",
					  "duration_time", "--",   "true", NULL };
	struct gp_spec *spec = gp_spec_new(GP_FOR_STAT);
	struct gp_error *error = gp_spec_parse(spec, arguments);
	struct gp_run *run = NULL;

	if (!error)
		error = gp_run_start(spec, NULL, &run);
	while (!error && !gp_run_done(run))
		error = gp_run_step(run, -1);
	if (!error)
		error = gp_run_stop(run);
	if (!error && gp_run_exit_status(run) != 0)
		error = gp_error_new(GP_ERROR_SYSTEM, "please report this",
				     "a trial run of 'true' exited %d", gp_run_exit_status(run));
	if (run)
		gp_run_close(run);
	gp_spec_free(spec);
	return error;
}

static struct gp_error *check_inline_engine(struct answer *answer)
{
	GP_TRY(try_engine("inline"));
	g_string_assign(answer->detail,
			"gates in programs that gateprof starts, without privilege");
	return NULL;
}

static struct gp_error *check_kernel_engine(struct answer *answer)
{
	struct btf *types;

	GP_TRY(try_engine("kernel"));
	g_string_assign(answer->detail,
			"uprobes and BPF: gates in any process, contexts, system calls");
	types = btf__load_vmlinux_btf();
	if (types && btf__find_by_name(types, "bpf_uprobe_multi_link") < 0) {
		g_string_append(answer->detail,
				"; without uprobe_multi, probes are slow to detach");
		answer->remedy = "Linux 6.6 and later take a thousand probes at once";
	}
	btf__free(types);
	return NULL;
}

static struct gp_error *check_software(struct answer *answer)
{
	bool user_only = false;

	GP_TRY(try_event("page-faults", false, &user_only));
	g_string_printf(answer->detail, "task-clock, page-faults%s (perf_event_paranoid is %d)",
			user_only ? " and others, at user level only"
				  : ", context-switches and others",
			gp_perf_paranoia());
	answer->remedy = user_only ? KERNEL_REMEDY : NULL;
	return NULL;
}

static struct gp_error *check_hardware(struct answer *answer)
{
	g_autoptr(GPtrArray) pmus = gp_pmus_load();
	g_autoptr(GPtrArray) cores = gp_pmus_of_role(pmus, GP_PMU_CORE);
	bool user_only = false;

	GP_TRY(try_event("cycles", false, &user_only));
	g_string_assign(answer->detail, "cycles and others");
	for (unsigned i = 0; i < cores->len; i++)
		g_string_append_printf(answer->detail, "%s %s", i ? " and" : " on",
				       ((const struct gp_pmu *)cores->pdata[i])->name);
	if (user_only) {
		g_string_append(answer->detail, ", at user level only");
		answer->remedy = KERNEL_REMEDY;
	} else if (setting_is("/proc/sys/kernel/nmi_watchdog", "1")) {
		g_string_append(answer->detail, "; the NMI watchdog holds one counter");
		answer->remedy = "'sysctl kernel.nmi_watchdog=0' frees it";
	}
	return NULL;
}

static struct gp_error *check_whole_cpus(struct answer *answer)
{
	GP_TRY(try_event("cpu-clock", true, NULL));
	g_string_assign(answer->detail, "-a, -C and -G");
	return NULL;
}

static struct gp_error *check_uncore(struct answer *answer)
{
	g_autoptr(GPtrArray) pmus = gp_pmus_load();
	g_autoptr(GPtrArray) uncore = gp_pmus_of_role(pmus, GP_PMU_UNCORE);
	g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);

	if (!uncore->len)
		return gp_error_new(GP_ERROR_UNSUPPORTED,
				    "on bare metal, load the CPU's uncore and RAPL drivers",
				    "this machine exposes no memory, L3 or energy counters");
	GP_TRY(try_event("cpu-clock", true, NULL));
	for (unsigned i = 0; i < uncore->len; i++) {
		const struct gp_pmu *pmu = uncore->pdata[i];

		if (g_hash_table_add(seen, pmu->family))
			g_string_append_printf(answer->detail, "%s%s", i ? ", " : "", pmu->family);
	}
	return NULL;
}

static struct gp_error *check_tracepoints(struct answer *answer)
{
	g_autoptr(GPtrArray) names = NULL;

	GP_TRY(gp_tracepoint_list("*", "*", &names));
	GP_TRY(try_event("sched:sched_switch", false, NULL));
	g_string_printf(answer->detail, "%u, as events and as points", names->len);
	return NULL;
}

static struct gp_error *check_kprobes(struct answer *answer)
{
	if (access("/sys/bus/event_source/devices/kprobe", F_OK) != 0)
		return gp_error_new(
			GP_ERROR_UNSUPPORTED,
			"use syscall: and tracepoint:, or a kernel with CONFIG_KPROBE_EVENTS",
			"this kernel has no kprobes, so no kernel: points");
	if (!gp_has_capability(CAP_PERFMON) && !gp_has_capability(CAP_SYS_ADMIN))
		return gp_error_new(GP_ERROR_PERMISSION, "run as root",
				    "this user may not place kprobes");
	g_string_assign(answer->detail, "kernel: points");
	return NULL;
}

static struct gp_error *check_breakpoints(struct answer *answer)
{
	GP_TRY(try_event("mem:0x10000/8:w:u", false, NULL));
	g_string_assign(answer->detail, "mem: events and watch: points");
	return NULL;
}

static struct gp_error *check_sampling(struct answer *answer)
{
	g_autofree char *rate = gp_sysfs_read("/proc/sys/kernel/perf_event_max_sample_rate");
	g_autoptr(gp_error) no_cycles = try_event("cycles", false, NULL);

	GP_TRY(try_event("cpu-clock", false, NULL));
	g_string_printf(answer->detail, "on %s, up to %s samples a second on each CPU",
			no_cycles ? "cpu-clock" : "cycles", rate ? rate : "?");
	return NULL;
}

static struct gp_error *check_memory_sampling(struct answer *answer)
{
	g_autoptr(GPtrArray) events = g_ptr_array_new_with_free_func((GDestroyNotify)gp_event_free);
	g_autofree char *text = NULL;

	GP_TRY(gp_memory_events(&text));
	GP_TRY(gp_events_from_text(text, events));
	/* Only the first: on some CPUs the load event opens under that one alone. */
	GP_TRY(gp_event_probe(events->pdata[0], false));
	g_string_printf(answer->detail, "record --mem uses %s", text);
	return NULL;
}

static struct gp_error *check_kernel_symbols(struct answer *answer)
{
	const char *symbol;

	if (!gp_kallsyms_text_start(&symbol))
		return gp_error_new(
			GP_ERROR_PERMISSION,
			"run as root or with CAP_SYSLOG, with kernel.kptr_restrict below 2",
			"/proc/kallsyms hides its addresses");
	g_string_assign(answer->detail, "from /proc/kallsyms");
	return NULL;
}

static const struct {
	const char *title;
	struct gp_error *(*run)(struct answer *answer);
} checks[] = {
	{ "privilege", check_privilege },
	{ "inline engine", check_inline_engine },
	{ "kernel engine", check_kernel_engine },
	{ "software events", check_software },
	{ "hardware counters", check_hardware },
	{ "uncore counters", check_uncore },
	{ "whole CPUs", check_whole_cpus },
	{ "tracepoints", check_tracepoints },
	{ "kprobes", check_kprobes },
	{ "breakpoints", check_breakpoints },
	{ "sampling", check_sampling },
	{ "memory sampling", check_memory_sampling },
	{ "kernel symbols", check_kernel_symbols },
};

void gp_doctor(void (*visit)(void *context, const struct gp_finding *finding), void *context)
{
	for (size_t i = 0; i < G_N_ELEMENTS(checks); i++) {
		g_autoptr(GString) detail = g_string_new(NULL);
		struct answer answer = { detail, NULL };
		g_autoptr(gp_error) error = checks[i].run(&answer);
		struct gp_finding finding = {
			.size = sizeof(finding),
			.title = checks[i].title,
			.state = answer.remedy ? GP_FINDING_LIMITED : GP_FINDING_WORKS,
			.detail = error ? gp_error_message(error) : detail->str,
			.remedy = error ? gp_error_remedy(error) : answer.remedy,
		};

		if (error)
			finding.state = GP_FINDING_MISSING;
		visit(context, &finding);
	}
}
