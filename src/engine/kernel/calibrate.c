/*
 * What each kind of trap adds to each column, measured on gateprof's own thread before the run.
 *
 * The programs time themselves, so only the way in and out is left to find. Two probes with nothing
 * between them count the way out of the first and the way into the second. All breakpoints come in
 * alike, so that sum is billed to the first, and any span between two hits then comes out right.
 */
#include "engine/kernel/calibrate.h"

#include "engine/kernel/probes.h"
#include "engine/kernel/stubs.h"
#include "engine/kernel/trap_log.h"
#include "engine/kernel/watch.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SYS_URETPROBE 335

#ifdef __x86_64__
#define GETPPID "__x64_sys_getppid"
#else
#define GETPPID "__arm64_sys_getppid"
#endif

struct calibration {
	const struct kernel_programs *programs;
	struct kernel_tables *tables;
	struct kernel_hooks *hooks;
	struct trap_cost costs[TRAPS]; /* the programs get them once all are known */
	GArray *own_code;	       /* struct gp_mapping */
	struct kernel_trap_log *log;   /* of the last experiment */
	bool return_probes;
};

static void run(struct calibration *calibration, void (*round)(void *), unsigned hits)
{
	kernel_trap_log_free(calibration->log);
	calibration->log = kernel_trap_log_run(calibration->programs, round, calibration, hits);
}

/* The stretch up to `hit`, less `instructions` that were really run, is the cost of `trap`. */
static void learn(struct calibration *calibration, enum trap trap, unsigned hit,
		  unsigned instructions)
{
	const struct config *config = &calibration->programs->config;
	const struct kernel_trap_log *log = calibration->log;
	struct trap_cost *cost = &calibration->costs[trap];

	for (unsigned kind = 0; kind < CORE_KINDS; kind++) {
		__u64 *counted = &calibration->programs->board->instructions[kind];
		__s64 *costs = kind ? cost->on_second_kind : cost->after;

		for (unsigned column = 0; column < config->columns; column++) {
			if (config->instructions >> column & 1 &&
			    kernel_trap_log_moved(log, kind, column))
				*counted |= 1ULL << column;
			costs[column] = kernel_trap_log_percentile(log, kind, hit, column, 50) -
					(*counted >> column & 1 ? instructions : 0);
		}
	}
	cost->spread_ns = kernel_trap_log_percentile(log, 0, hit, COLUMN_DURATION, 75) -
			  kernel_trap_log_percentile(log, 0, hit, COLUMN_DURATION, 25);
}

static struct gp_error *probe_stub(struct calibration *calibration, GArray *uprobes,
				   void (*stub)(void), enum trap trap, struct gp_object **object)
{
	struct site site = { .trap = trap, .step = STEP_CALIBRATE };
	struct uprobe uprobe = { 0 };

	site.reads_caller = trap < TRAP_EMULATED_HIJACK;
	*object = kernel_mapped_at(calibration->own_code, (uintptr_t)stub, &uprobe.file_offset);
	if (!*object)
		return gp_error_new(GP_ERROR_SYSTEM, "mount /proc",
				    "cannot find gateprof's own code");
	GP_TRY(kernel_add_site(calibration->tables, site, &uprobe.site));
	g_array_append_val(uprobes, uprobe);
	return NULL;
}

static struct gp_error *probe_stubs(struct calibration *calibration, GArray *fds)
{
	static const struct {
		void (*stub)(void);
		enum trap trap;
	} stubs[] = {
		{ gp_stub_emulated, TRAP_EMULATED },
		{ gp_stub_stepped, TRAP_STEPPED },
		{ gp_stub_long_nop, TRAP_LONG_NOP },
		{ gp_stub_return, TRAP_STEPPED_RETURN },
		{ gp_stub_emulated_hijack, TRAP_EMULATED_HIJACK },
		{ gp_stub_stepped_hijack, TRAP_STEPPED_HIJACK },
		{ gp_stub_emulated_hijack, TRAP_RETURN_PROBE },
		{ gp_stub_stepped_hijack, TRAP_RETURN_PROBE },
	};
	g_autoptr(GArray) entries = g_array_new(FALSE, FALSE, sizeof(struct uprobe));
	g_autoptr(GArray) returns = g_array_new(FALSE, FALSE, sizeof(struct uprobe));
	struct uprobe_link link = { calibration->programs->bpf->progs.on_user_site,
				    .pid = getpid() };
	struct gp_object *own = NULL;

	GP_TRY(gp_objects_mapped(calibration->programs->plan->objects, getpid(),
				 calibration->own_code));
	for (size_t i = 0; i < G_N_ELEMENTS(stubs); i++)
		GP_TRY(probe_stub(calibration,
				  stubs[i].trap == TRAP_RETURN_PROBE ? returns : entries,
				  stubs[i].stub, stubs[i].trap, &own));
	link.file = gp_object_fd(own);
	GP_TRY(kernel_attach_uprobes(calibration->programs, &link, entries, fds));
	link.at_return = true;
	return kernel_attach_uprobes(calibration->programs, &link, returns, fds);
}

/* Runs a return probe in a thread whose seccomp filter kills it for the probe's system call. */
static void *return_under_seccomp(void *survived)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_URETPROBE, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_THREAD),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = { G_N_ELEMENTS(rules), rules };

	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
	gp_stub_emulated_hijack();
	*(bool *)survived = true;
	return NULL;
}

static bool return_probes_are_harmless(void)
{
	bool survived = false;
	pthread_t thread;

	if (pthread_create(&thread, NULL, return_under_seccomp, &survived) == 0)
		pthread_join(thread, NULL);
	return survived;
}

static void run_plain(void *calibration)
{
	gp_stub_run_plain();
}

static void run_hijacked(void *calibration)
{
	gp_stub_run_hijacked();
}

static struct gp_error *calibrate_uprobes(struct calibration *calibration, GArray *fds)
{
	GP_TRY(probe_stubs(calibration, fds));
	run(calibration, run_plain, 8);
	if (!calibration->programs->board->calibration_hits)
		return gp_error_new(GP_ERROR_UNSUPPORTED, "see 'gateprof doctor'",
				    "uprobes attach on this kernel, but do not fire");
	learn(calibration, TRAP_EMULATED, 1, STUB_EMULATED_LENGTH + 1);
	learn(calibration, TRAP_STEPPED, 3, STUB_STEPPED_LENGTH + 1);
	learn(calibration, TRAP_STEPPED_RETURN, 7, 2);
	learn(calibration, TRAP_LONG_NOP, 5, STUB_STEPPED_LENGTH + 1);

	calibration->return_probes = return_probes_are_harmless();
	if (calibration->return_probes) {
		run(calibration, run_hijacked, 6);
		learn(calibration, TRAP_EMULATED_HIJACK, 1, STUB_EMULATED_LENGTH);
		learn(calibration, TRAP_RETURN_PROBE, 2, 1);
		learn(calibration, TRAP_STEPPED_HIJACK, 4, STUB_STEPPED_LENGTH);
	}
	return NULL;
}

static void run_system_call(void *calibration)
{
	syscall(SYS_getppid);
}

static struct gp_error *calibrate_kprobes(struct calibration *calibration, GArray *fds)
{
	struct trap_cost *costs = calibration->costs;

	for (enum trap trap = TRAP_KPROBE_HIJACK; trap <= TRAP_KRETPROBE; trap++) {
		int site = 0;

		GP_TRY(kernel_add_site(calibration->tables,
				       (struct site){ .trap = trap, .step = STEP_CALIBRATE },
				       &site));
		GP_TRY(kernel_attach_kprobe(calibration->programs, GETPPID, 0,
					    trap == TRAP_KRETPROBE, site, fds));
	}
	/* The call's entry, the kprobe, the kretprobe, the call's exit. */
	run(calibration, run_system_call, 4);
	learn(calibration, TRAP_KPROBE, 1, 0);
	learn(calibration, TRAP_KPROBE_HIJACK, 2, 0);
	learn(calibration, TRAP_KRETPROBE, 3, 0);
	/* The way into the kprobe is outside the function's span: it goes with the way out. */
	for (unsigned column = 0; column < calibration->programs->config.columns; column++) {
		costs[TRAP_KRETPROBE].after[column] +=
			costs[TRAP_KPROBE].after[column] - costs[TRAP_TRACEPOINT].after[column];
		costs[TRAP_KRETPROBE].on_second_kind[column] +=
			costs[TRAP_KPROBE].on_second_kind[column] -
			costs[TRAP_TRACEPOINT].on_second_kind[column];
	}
	return NULL;
}

static volatile uint64_t watched;

static void run_writes(void *calibration)
{
	watched = 1;
	watched = 2;
}

static struct gp_error *calibrate_breakpoint(struct calibration *calibration, GArray *fds)
{
	struct site site = { .trap = TRAP_BREAKPOINT, .step = STEP_CALIBRATE };
	uint64_t address = (uintptr_t)&watched;
	int id = 0;

	GP_TRY(kernel_add_site(calibration->tables, site, &id));
	bpf_map_update_elem(bpf_map__fd(calibration->programs->bpf->maps.watches), &address, &id,
			    BPF_ANY);
	GP_TRY(kernel_attach_event(calibration->programs->bpf->progs.on_watch,
				   kernel_breakpoint(address, sizeof(watched)), 0, -1, 0, fds));
	run(calibration, run_writes, 2);
	learn(calibration, TRAP_BREAKPOINT, 1, 1);
	return NULL;
}

static struct gp_error *calibrate_hooks(struct calibration *calibration, GArray *fds)
{
	unsigned kinds = 0;

	GP_TRY(kernel_calibrate_on(calibration->hooks, "syscalls", "sys_enter_getppid"));
	GP_TRY(kernel_calibrate_on(calibration->hooks, "syscalls", "sys_exit_getppid"));
	run(calibration, run_system_call, 2);
	learn(calibration, TRAP_TRACEPOINT, 1, 0);
	EACH_HOOK(hook, calibration->programs->plan)
		kinds |= 1 << hook->point->kind;
	if (kinds & 1 << GP_POINT_KERNEL)
		GP_TRY(calibrate_kprobes(calibration, fds));
	/* Whatever else was counted on the way belongs to the system call, and not to a probe. */
	for (enum trap trap = TRAP_TRACEPOINT; trap <= TRAP_KRETPROBE; trap++)
		for (unsigned column = 0; column < calibration->programs->config.columns; column++)
			if (!(calibration->programs->config.bracketed >> column & 1))
				calibration->costs[trap].after[column] =
					calibration->costs[trap].on_second_kind[column] = 0;
	return kinds & 1 << GP_POINT_WATCH ? calibrate_breakpoint(calibration, fds) : NULL;
}

static void run_reading(void *calibration)
{
	kernel_command(((struct calibration *)calibration)->programs, COMMAND_TIME_READ, 0, 0);
}

static struct gp_error *calibrate_all(struct calibration *calibration, GArray *fds)
{
	if (calibration->programs->config.n_contexts > 1) {
		run(calibration, run_reading, 1);
		learn(calibration, TRAP_INTERRUPT, 0, 0);
	}
	if (calibration->programs->plan->probes_code)
		GP_TRY(calibrate_uprobes(calibration, fds));
	return calibration->programs->config.hooks ? calibrate_hooks(calibration, fds) : NULL;
}

struct gp_error *kernel_calibrate(const struct kernel_programs *programs,
				  struct kernel_tables *tables, struct kernel_hooks *hooks,
				  struct kernel_closer *closer, bool *return_probes)
{
	g_autoptr(GArray) own_code = GP_ARRAY_OF(struct gp_mapping);
	struct calibration *calibration =
		&(struct calibration){ programs, tables, hooks, .own_code = own_code };
	g_autoptr(GArray) fds = g_array_new(FALSE, FALSE, sizeof(int));
	struct board *board = programs->board;
	uint32_t key = kernel_command(programs, COMMAND_INTRODUCE, 0, 0);
	struct gp_error *error;

	board->calibrator = key;
	kernel_refresh(programs);
	kernel_find_core_kinds(programs);
	error = calibrate_all(calibration, fds);
	kernel_trap_log_free(calibration->log);
	board->stopped = true;
	board->calibrator = 0;
	kernel_refresh(programs);
	kernel_command(programs, COMMAND_CUT_THREAD, key, 0);
	kernel_close_later(closer, fds);

	/* A counter's time off the PMU is no cost of a probe's. */
	for (unsigned column = 0; column < programs->config.columns; column++) {
		const struct config *config = &programs->config;

		for (int trap = 0; trap < TRAPS && config->idle_column[column]; trap++)
			calibration->costs[trap].after[config->idle_column[column]] = 0;
		for (int trap = 0; trap < TRAPS && config->perf_clock_column; trap++)
			calibration->costs[trap].after[config->perf_clock_column] = 0;
		for (int trap = 0; trap < TRAPS && config->absent_column[column]; trap++)
			calibration->costs[trap].after[config->absent_column[column]] = 0;
	}
	memcpy(board->costs, calibration->costs, sizeof(board->costs));
	if (board->clock_samples)
		board->clock_read = (board->clock_sum << CLOCK_READ_BITS) / board->clock_samples;
	board->clock_sum = board->clock_samples = 0;
	*return_probes = calibration->return_probes;
	return error;
}
