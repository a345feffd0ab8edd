#include "engine/inline/tracing.h"

#include "base/array.h"
#include "engine/inline/inject/dispatching.h"
#include "engine/inline/inject/injector.h"
#include "engine/inline/program.h"
#include "linux/maps.h"
#include "linux/proc.h"
#include "linux/sysfs.h"
#include "plan/target.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <unistd.h>

#define USE_KERNEL "use --engine kernel"
#define REFUSE(...) gp_error_new(GP_ERROR_UNSUPPORTED, USE_KERNEL, __VA_ARGS__)
#define LEAST_ADDRESS_SPACE (UINT64_C(1) << 30)
#define MOST_INSPECTIONS 100

/* kernel.yama.ptrace_scope */
enum {
	YAMA_OFF,
	YAMA_RELATIVES,
	YAMA_PRIVILEGED,
	YAMA_NOBODY
};

/* The scope as it binds this process. */
static long yama_scope(void)
{
	g_autofree char *text = NULL;
	long scope;

	if (!g_file_get_contents("/proc/sys/kernel/yama/ptrace_scope", &text, NULL, NULL))
		return YAMA_OFF;
	scope = strtol(text, NULL, 10);
	return scope < YAMA_NOBODY && gp_has_capability(CAP_SYS_PTRACE) ? YAMA_OFF : scope;
}

bool gp_yama_restricts(void)
{
	return yama_scope() == YAMA_RELATIVES;
}

static struct gp_error *barred_by_yama(void)
{
	return gp_error_new(GP_ERROR_PERMISSION,
			    "run as root, or set kernel.yama.ptrace_scope to 0",
			    "the inline engine needs ptrace, and kernel.yama.ptrace_scope is %ld",
			    yama_scope());
}

static uint64_t address_space(pid_t pid)
{
	struct rlimit limit;

	return prlimit(pid, RLIMIT_AS, NULL, &limit) ? RLIM_INFINITY : limit.rlim_cur;
}

static struct gp_error *check_self(void)
{
	if (yama_scope() > YAMA_RELATIVES)
		return barred_by_yama();
	/* A process that we do not trace is "no such process", unless seccomp answers first. */
	if (ptrace(PTRACE_CONT, getpid(), NULL, NULL) < 0 && errno != ESRCH)
		return REFUSE("the inline engine needs ptrace, which a seccomp filter forbids");
	if (!getauxval(AT_SYSINFO_EHDR))
		return REFUSE("the inline engine needs a vDSO");
	if (address_space(0) < LEAST_ADDRESS_SPACE)
		return REFUSE("the inline engine needs 1 GiB of address space (ulimit -v)");
	return NULL;
}

static struct gp_error *check_command(const struct gp_target *target)
{
	const char *refusal = gp_program_vet(0, target->program).refusal;
	const char *tunables = g_getenv("GLIBC_TUNABLES");

	if (getuid() != geteuid() || getgid() != getegid())
		return REFUSE("the inline engine cannot trace while real and effective ids differ");
	if (tunables && strstr(tunables, "SHSTK"))
		return REFUSE("the inline engine cannot run on a shadow stack (GLIBC_TUNABLES)");
	if (refusal)
		return REFUSE("the inline engine cannot load its agent: %s %s", target->program,
			      refusal);
	return NULL;
}

static bool has_live_agent(pid_t tid)
{
	g_autoptr(GArray) maps = gp_proc_maps(tid);
	uint64_t agent, inode;

	for (unsigned index = 0; maps && (agent = gp_next_agent(maps, &index, &inode));)
		if (gp_agent_is_served(tid, agent))
			return true;
	return false;
}

/* Only mlockall() locks a stack. It may have been told to lock future mappings too. */
static bool locks_all_memory(pid_t tid)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/smaps", tid);
	g_autofree char *text = NULL;
	const char *stack =
		g_file_get_contents(path, &text, NULL, NULL) ? strstr(text, " [stack]\n") : NULL;
	const char *flags = stack ? strstr(stack, "\nVmFlags:") : NULL;

	return flags && g_strstr_len(flags, strchrnul(flags + 1, '\n') - flags, " lo");
}

/* The program's own mappings come first. To read on would walk all its page tables. */
static bool has_sealed_code(pid_t pid)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/smaps", pid);
	FILE *smaps = fopen(path, "re");
	char line[512] = "";

	while (smaps && fgets(line, sizeof(line), smaps) &&
	       !(g_str_has_prefix(line, "VmFlags:") && strstr(line, " ex ")))
		;
	if (smaps)
		fclose(smaps);
	return g_str_has_prefix(line, "VmFlags:") && strstr(line, " sl ");
}

/* Opening its memory meets the same test as tracing it. */
static struct gp_error *check_access(pid_t tid)
{
	int memory = gp_proc_open(tid, "mem", O_RDWR);

	if (memory >= 0)
		close(memory);
	else if (errno == EACCES || errno == EPERM)
		return yama_scope() ? barred_by_yama()
				    : gp_error_new(GP_ERROR_PERMISSION, "run as root",
						   "this user may not trace it");
	return NULL;
}

/* A filter, or Syscall User Dispatch, shows only in a stopped thread, so this holds the process. */
static struct gp_error *inspect(pid_t pid, struct gp_injector **injector)
{
	struct gp_error *error = NULL;

	if (!*injector)
		GP_TRY(gp_injector_start(NULL, injector));
	for (unsigned i = 0; i < MOST_INSPECTIONS; i++) {
		gp_error_free(error);
		error = gp_injector_ask(*injector, GP_JOB_INSPECT, pid, 0);
		if (!error || gp_error_code(error) != GP_ERROR_BUSY)
			break;
		g_usleep(1000);
	}
	if (error && gp_error_code(error) == GP_ERROR_NOT_FOUND)
		g_clear_pointer(&error, gp_error_free);
	return error;
}

static struct gp_error *check_threads(const struct gp_target *target, pid_t pid,
				      struct gp_injector **injector)
{
	g_autoptr(GArray) tids = gp_proc_threads(pid);
	struct gp_task_status status, own;
	bool needs_inspection = gp_yama_restricts();
	pid_t live = 0;

	gp_proc_status(getpid(), &own);
	GP_EACH(pid_t, tid, tids) {
		if (!gp_proc_status(*tid, &status) || status.state == 'Z')
			continue;
		live = live ?: *tid;
		if (status.tracer && !gp_is_injector(status.tracer))
			return REFUSE("process %d is tracing it, as a debugger does",
				      gp_proc_process_of(status.tracer));
		if (status.has_shadow_stack)
			return REFUSE("it runs on a shadow stack");

		needs_inspection |= status.seccomp_mode == SECCOMP_MODE_STRICT ||
				    status.seccomp_filters != own.seccomp_filters ||
				    gp_may_dispatch_calls(&status);
	}
	if (!live)
		return NULL;
	GP_TRY(check_access(live));
	if (status.locks_memory && locks_all_memory(live))
		return REFUSE("it locks all its memory, which would include the agent's");
	if (gp_program_vet_running(live))
		return REFUSE("it %s", gp_program_vet_running(live));
	if (address_space(live) < LEAST_ADDRESS_SPACE)
		return REFUSE("it has less than 1 GiB of address space (ulimit -v)");
	if (!target->has_our_agent && has_live_agent(live))
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL,
				    "another gateprof is attached to it");
	return needs_inspection ? inspect(pid, injector) : NULL;
}

static struct gp_error *check_process(const struct gp_target *target, pid_t pid,
				      struct gp_injector **injector)
{
	struct gp_error *error = pid == getpid() ? REFUSE("it is this very process")
						 : check_threads(target, pid, injector);

	return error ? gp_error_prefix(error, "the inline engine cannot attach to process %d", pid)
		     : NULL;
}

struct gp_error *gp_tracing_check(const struct gp_target *target)
{
	g_autoptr(gp_injector) injector = NULL;

	if (target->machine)
		return REFUSE("the inline engine measures processes, not CPUs or control groups");
	GP_TRY(check_self());
	if (gp_target_is_command(target))
		return check_command(target);
	GP_EACH(pid_t, tid, target->tids)
		GP_TRY(check_process(target, gp_proc_process_of(*tid), &injector));
	for (unsigned i = 0; i < target->n_named; i++)
		GP_TRY(check_process(target, g_array_index(target->pids, pid_t, i), &injector));
	return NULL;
}

struct gp_error *gp_tracing_drawback(const struct gp_target *target)
{
	g_autoptr(gp_injector) injector = NULL;
	struct gp_task_status own;

	if (gp_target_is_command(target) && gp_proc_status(getpid(), &own) && own.tracer)
		return REFUSE("whatever traces gateprof may trace the command too");
	if (gp_target_is_command(target) && address_space(0) != RLIM_INFINITY)
		return REFUSE(
			"the agent's shared memory would count against the limit on address space");
	for (unsigned i = 0; i < target->pids->len; i++) {
		pid_t pid = g_array_index(target->pids, pid_t, i);

		if (i >= target->n_named)
			GP_TRY(check_process(target, pid, &injector));
		if (has_sealed_code(pid))
			return REFUSE("process %d has sealed its code, so other tools' uprobes "
				      "cannot be kept off a patch",
				      pid);
		if (address_space(pid) != RLIM_INFINITY)
			return REFUSE("the agent's shared memory would count against the limit on "
				      "the address space of process %d",
				      pid);
	}
	return NULL;
}
