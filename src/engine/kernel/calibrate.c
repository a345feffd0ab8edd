/*
 * What each kind of trap adds to each column, measured on gateprof's own thread before the run.
 *
 * The programs time themselves, so only the way in and out is left to find. Two probes with nothing
 * between them count the way out of the first and the way into the second. All breakpoints come in
 * alike, so that sum is billed to the first, and any span between two hits then comes out right.
 */
#include "engine/kernel/kernel.h"
#include "engine/kernel/stubs.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ROUNDS 100
#define SYS_URETPROBE 335

#ifdef __x86_64__
#define GETPPID "__x64_sys_getppid"
#else
#define GETPPID "__arm64_sys_getppid"
#endif

/* The log of one experiment: so many hits a round. */
struct log {
	struct kernel *kernel;
	unsigned hits;
};

static int by_value(const void *a, const void *b)
{
	return (*(const int64_t *)a > *(const int64_t *)b) -
	       (*(const int64_t *)a < *(const int64_t *)b);
}

/* Rounds that something else cut in on are left out: an interrupt's hit would shift the log. */
static struct log run(struct kernel *kernel, void (*round)(struct kernel *), unsigned hits)
{
	struct board *board = kernel->board;

	board->calibration_hits = 0;
	for (unsigned i = 0; i < ROUNDS; i++) {
		unsigned before = board->calibration_hits;

		round(kernel);
		if (board->calibration_hits != before + hits)
			board->calibration_hits = before;
	}
	return (struct log){ kernel, hits };
}

/* The median of what a column counted up to the Nth hit of a round, since the hit before. */
static int64_t median(struct log log, unsigned hit, unsigned column)
{
	unsigned rounds = log.kernel->board->calibration_hits / log.hits;
	int64_t values[ROUNDS];

	if (!rounds)
		return 0;
	for (unsigned i = 0; i < rounds; i++)
		values[i] = (int64_t)TABLE_ITEM(log.kernel->calibration, struct calibration_hit,
						i * log.hits + hit)
				    ->counts[column];
	qsort(values, rounds, sizeof(values[0]), by_value);
	return values[rounds / 2];
}

/* The stretch up to `hit`, less `instructions` that were really run, is the cost of `trap`. */
static void learn(struct log log, enum trap trap, unsigned hit, unsigned instructions)
{
	const struct config *config = &log.kernel->config;

	for (unsigned column = 0; column < config->columns; column++)
		log.kernel->costs[trap].after[column] =
			median(log, hit, column) -
			(config->instructions >> column & 1 ? instructions : 0);
}

static struct gp_error *probe_stub(struct kernel *kernel, GArray *uprobes, void (*stub)(void),
				   enum trap trap, struct gp_object **object)
{
	struct site site = { .trap = trap, .step = STEP_CALIBRATE };
	struct uprobe uprobe = { 0 };

	site.reads_caller = trap < TRAP_EMULATED_HIJACK;
	*object = kernel_object_at(kernel, getpid(), (uintptr_t)stub, &uprobe.file_offset);
	if (!*object)
		return gp_error_new(GP_ERROR_SYSTEM, "mount /proc",
				    "cannot find gateprof's own code");
	GP_TRY(kernel_add_site(kernel, site, &uprobe.site));
	g_array_append_val(uprobes, uprobe);
	return NULL;
}

static struct gp_error *probe_stubs(struct kernel *kernel, GArray *fds)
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
	struct bpf_program *program = kernel->bpf->progs.on_user_site;
	struct gp_object *own = NULL;

	for (size_t i = 0; i < G_N_ELEMENTS(stubs); i++)
		GP_TRY(probe_stub(kernel, stubs[i].trap == TRAP_RETURN_PROBE ? returns : entries,
				  stubs[i].stub, stubs[i].trap, &own));
	GP_TRY(kernel_attach_uprobes(kernel, program, gp_object_fd(own), entries, false, getpid(),
				     fds));
	return kernel_attach_uprobes(kernel, program, gp_object_fd(own), returns, true, getpid(),
				     fds);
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

static void run_plain(struct kernel *kernel)
{
	gp_stub_run_plain();
}

static void run_hijacked(struct kernel *kernel)
{
	gp_stub_run_hijacked();
}

static struct gp_error *calibrate_uprobes(struct kernel *kernel, GArray *fds)
{
	struct log log;

	GP_TRY(probe_stubs(kernel, fds));
	log = run(kernel, run_plain, 8);
	if (!kernel->board->calibration_hits)
		return gp_error_new(GP_ERROR_UNSUPPORTED, "see 'gateprof doctor'",
				    "uprobes attach on this kernel, but do not fire");
	learn(log, TRAP_EMULATED, 1, STUB_EMULATED_LENGTH + 1);
	learn(log, TRAP_STEPPED, 3, STUB_STEPPED_LENGTH + 1);
	learn(log, TRAP_STEPPED_RETURN, 7, 2);
	learn(log, TRAP_LONG_NOP, 5, STUB_STEPPED_LENGTH + 1);

	kernel->return_probes = return_probes_are_harmless();
	if (kernel->return_probes) {
		log = run(kernel, run_hijacked, 6);
		learn(log, TRAP_EMULATED_HIJACK, 1, STUB_EMULATED_LENGTH);
		learn(log, TRAP_RETURN_PROBE, 2, 1);
		learn(log, TRAP_STEPPED_HIJACK, 4, STUB_STEPPED_LENGTH);
	}
	return NULL;
}

static void run_system_call(struct kernel *kernel)
{
	syscall(SYS_getppid);
}

static struct gp_error *calibrate_kprobes(struct kernel *kernel, GArray *fds)
{
	struct trap_cost *costs = kernel->costs;
	struct log log;

	for (enum trap trap = TRAP_KPROBE_HIJACK; trap <= TRAP_KRETPROBE; trap++) {
		int site = 0;

		GP_TRY(kernel_add_site(
			kernel, (struct site){ .trap = trap, .step = STEP_CALIBRATE }, &site));
		GP_TRY(kernel_attach_kprobe(kernel, GETPPID, 0, trap == TRAP_KRETPROBE, site, fds));
	}
	/* The call's entry, the kprobe, the kretprobe, the call's exit. */
	log = run(kernel, run_system_call, 4);
	learn(log, TRAP_KPROBE, 1, 0);
	learn(log, TRAP_KPROBE_HIJACK, 2, 0);
	learn(log, TRAP_KRETPROBE, 3, 0);
	/* The way into the kprobe is outside the function's span: it goes with the way out. */
	for (unsigned column = 0; column < kernel->config.columns; column++)
		costs[TRAP_KRETPROBE].after[column] +=
			costs[TRAP_KPROBE].after[column] - costs[TRAP_TRACEPOINT].after[column];
	return NULL;
}

static volatile uint64_t watched;

static void run_writes(struct kernel *kernel)
{
	watched = 1;
	watched = 2;
}

static struct gp_error *calibrate_breakpoint(struct kernel *kernel, GArray *fds)
{
	struct site site = { .trap = TRAP_BREAKPOINT, .step = STEP_CALIBRATE };
	uint64_t address = (uintptr_t)&watched;
	int id = 0;

	GP_TRY(kernel_add_site(kernel, site, &id));
	bpf_map_update_elem(bpf_map__fd(kernel->bpf->maps.watches), &address, &id, BPF_ANY);
	GP_TRY(kernel_attach_event(kernel->bpf->progs.on_watch,
				   kernel_breakpoint(address, sizeof(watched)), 0, -1, 0, fds));
	learn(run(kernel, run_writes, 2), TRAP_BREAKPOINT, 1, 1);
	return NULL;
}

static struct gp_error *calibrate_hooks(struct kernel *kernel, GArray *fds)
{
	bool kprobes = false;

	GP_TRY(kernel_calibrate_on(kernel, "syscalls", "sys_enter_getppid"));
	GP_TRY(kernel_calibrate_on(kernel, "syscalls", "sys_exit_getppid"));
	learn(run(kernel, run_system_call, 2), TRAP_TRACEPOINT, 1, 0);
	EACH_HOOK(hook, kernel->plan)
		kprobes |= hook->point->kind == GP_POINT_KERNEL;
	if (kprobes)
		GP_TRY(calibrate_kprobes(kernel, fds));
	/* Whatever else was counted on the way belongs to the system call, and not to a probe. */
	for (enum trap trap = TRAP_TRACEPOINT; trap <= TRAP_KRETPROBE; trap++)
		for (unsigned column = 0; column < kernel->config.columns; column++)
			if (!(kernel->config.bracketed >> column & 1))
				kernel->costs[trap].after[column] = 0;
	return kernel->watches->len ? calibrate_breakpoint(kernel, fds) : NULL;
}

static void run_reading(struct kernel *kernel)
{
	kernel_command(kernel, COMMAND_TIME_READ, 0, 0);
}

static struct gp_error *calibrate_all(struct kernel *kernel, GArray *fds)
{
	if (kernel->config.n_contexts > 1)
		learn(run(kernel, run_reading, 1), TRAP_INTERRUPT, 0, 0);
	if (kernel->plan->probes_code)
		GP_TRY(calibrate_uprobes(kernel, fds));
	return kernel->config.hooks ? calibrate_hooks(kernel, fds) : NULL;
}

struct gp_error *kernel_calibrate(struct kernel *kernel)
{
	g_autoptr(GArray) fds = g_array_new(FALSE, FALSE, sizeof(int));
	struct board *board = kernel->board;
	uint32_t key = kernel_command(kernel, COMMAND_INTRODUCE, 0, 0);
	struct gp_error *error;

	board->calibrator = key;
	kernel_refresh(kernel);
	error = calibrate_all(kernel, fds);
	board->stopped = true;
	board->calibrator = 0;
	kernel_refresh(kernel);
	kernel_command(kernel, COMMAND_CUT_THREAD, key, 0);
	kernel_close_later(kernel, fds);

	/* A counter's time off the PMU is no cost of a probe's. */
	for (unsigned column = 0; column < kernel->config.columns; column++)
		for (int trap = 0; trap < TRAPS && kernel->config.idle_column[column]; trap++)
			kernel->costs[trap].after[kernel->config.idle_column[column]] = 0;
	memcpy(board->costs, kernel->costs, sizeof(board->costs));
	return error;
}
