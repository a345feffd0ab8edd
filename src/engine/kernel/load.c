/* Fits the BPF object to a plan, and loads it. */
#include "engine/kernel/kernel.h"
#include "engine/kernel/plain.skel.h"
#include "pmu/topology.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <errno.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define MIB (1u << 20)
#define FEW_GATES 8
#define MAX_THREADS 32768
#define MAX_TRACKERS 256
#define MAX_ALLOCATED_BYTES 3968

static void configure_target(struct config *config, const struct gp_target *target)
{
	g_autoptr(GArray) online = gp_cpus_online();
	struct statfs filesystem;
	struct stat directory;

	config->cpus = libbpf_num_possible_cpus();
	config->machine = target->machine;
	config->cpu_list = target->cpus->len < online->len;
	config->inherit = target->inherit;
	config->by_tid =
		!target->machine && (!target->inherit || (target->tids && target->tids->len));
	if (target->cgroup && stat(target->cgroup, &directory) == 0 &&
	    statfs(target->cgroup, &filesystem) == 0) {
		config->cgroup_id = directory.st_ino;
		config->cgroup_v1 = filesystem.f_type == CGROUP_SUPER_MAGIC;
	}
	config->cgroup = target->cgroup != NULL;
}

/* Returns whether some gate leaves a context out. */
static bool configure_gates(struct config *config, const struct gp_plan *plan)
{
	bool narrows = false;

	for (unsigned i = 0; i < plan->gates->len; i++) {
		const struct gp_gate *gate = g_ptr_array_index(plan->gates, i);
		const struct gp_rules *rules = &gate->rules;

		if (rules->scope != GP_SCOPE_THREAD)
			config->shared_scopes |= 1 << rules->scope;
		config->guards |= gate->guard >= 0;
		config->pauses |= gate->paused_by != 0;
		config->rules |= gp_rules_use_values(rules);
		config->selects |= gp_selection_is_given(&rules->selection);
		config->strings |= rules->n_strings != 0;
		narrows |= gate->guard < 0 && rules->contexts != GP_ALL_CONTEXTS;
	}
	return narrows;
}

static void configure_splits(struct config *config, const struct gp_plan *plan, bool narrows)
{
	config->by_context = (plan->by & (GP_BY_CONTEXT | GP_BY_IRQ)) != 0;
	config->by_thread = (plan->by & GP_BY_THREAD) != 0;
	config->by_process = (plan->by & GP_BY_PROCESS) != 0;
	config->by_cpu = (plan->by & GP_BY_CPU) != 0;
	config->by_caller = (plan->by & GP_BY_CALLER) != 0;
	config->by_value = (plan->by & GP_BY_VALUE) != 0;
	config->whole_contexts = plan->contexts;
	config->n_contexts = 1;
	config->first_hard_context = 2;
	if (plan->by & GP_BY_IRQ) {
		config->n_contexts = IRQ_CONTEXTS;
		config->first_hard_context = 1 + SOFTIRQ_KINDS;
	} else if (config->by_context || narrows || plan->contexts != GP_ALL_CONTEXTS) {
		config->n_contexts = GP_CONTEXTS;
	}
}

static unsigned power_of_two_above(unsigned least)
{
	return 1u << g_bit_storage(MAX(least, 2) - 1);
}

static void configure_sizes(struct config *config, const struct gp_plan *plan)
{
	unsigned gates = plan->may_grow ? GP_MAX_GATES : plan->gates->len;
	bool few = gates <= FEW_GATES;
	unsigned cells;

	if (plan->probes_code)
		gates += MIN(2 * gates, MAX_TRACKERS);
	config->rows = gates + 1;
	config->keep_spans = few ? gates : 0;
	config->max_open = MIN(gates, MAX_OPEN_SPANS);
	config->max_actions = MIN(4 * gates, MAX_ACTIONS_AT_SITE);
	/* CPUs that run the same few gates would otherwise fight over the same cells. */
	config->shards = few ? MIN(power_of_two_above(config->cpus), 16) : 1;
	cells = plan->by ? UINT32_MAX : gates * config->shards * config->columns * 1024;
	config->cell_mask = power_of_two_above(CLAMP(cells, 1 << 14, 1 << 18)) - 1;
}

struct gp_error *kernel_configure(struct kernel *kernel)
{
	const struct gp_plan *plan = kernel->plan;
	struct config *config = &kernel->config;
	bool watches = false;

	configure_target(config, &plan->target);
	configure_splits(config, plan, configure_gates(config, plan));
	EACH_HOOK(hook, plan) {
		watches |= hook->point->kind == GP_POINT_WATCH;
		config->ticks |= hook->point->kind == GP_POINT_EVENT;
	}
	config->hooks = plan->hooks->len > 0;
	config->frames = plan->probes_code || watches;
	config->follows = config->frames || config->shared_scopes & 1 << GP_SCOPE_PROCESS;
	config->numbers = config->delivers = plan->wants_spans || plan->top || plan->samples;
	GP_TRY(kernel_lay_out_columns(kernel));
	configure_sizes(config, plan);
	return NULL;
}

struct gp_error *kernel_check_privilege(void)
{
	const struct bpf_insn nothing[] = {
		{ .code = BPF_ALU64 | BPF_MOV | BPF_K },
		{ .code = BPF_JMP | BPF_EXIT },
	};
	int program = bpf_prog_load(BPF_PROG_TYPE_RAW_TRACEPOINT, NULL, "Dual MIT/GPL", nothing,
				    G_N_ELEMENTS(nothing), NULL);

	if (program < 0)
		return gp_error_errno(
			-program,
			"run as root, or with CAP_BPF and CAP_PERFMON; 'gateprof doctor' says more",
			"the kernel engine needs privilege to load BPF programs");
	close(program);
	if (access("/sys/kernel/btf/vmlinux", R_OK))
		return gp_error_new(
			GP_ERROR_UNSUPPORTED, "boot a kernel built with CONFIG_DEBUG_INFO_BTF",
			"the kernel engine needs the kernel's BTF, and this one has none");
	return NULL;
}

/*
 * Cuts the `vectors` that ends a structure down to `count` amounts, in the object's BTF, and
 * returns the structure's new size. The verifier takes a function's word for the size of its
 * arguments from there, so this is what lets one program serve plans of any width, with no memory
 * wasted.
 */
static unsigned fit_vectors(struct btf *btf, const char *name, unsigned count)
{
	struct btf_type *type = (struct btf_type *)btf__type_by_id(
		btf, btf__find_by_name_kind(btf, name, BTF_KIND_STRUCT));
	const struct btf_member *last = &btf_members(type)[btf_vlen(type) - 1];

	btf_array(btf__type_by_id(btf, last->type))->nelems = count;
	type->size = last->offset / 8 + count * sizeof(struct amount);
	return type->size;
}

static void size_hash(struct bpf_map *map, unsigned value_size, unsigned most, unsigned bytes)
{
	bpf_map__set_value_size(map, value_size);
	bpf_map__set_max_entries(map, CLAMP(bytes / value_size, 1, MAX(most, 1)));
}

/*
 * Filling a map ahead of time takes longer than all else at the start. Entries that are made with
 * interrupts on can come from the kernel's BPF allocator instead, if it deals in their size.
 */
static void grow_on_demand(struct bpf_map *map)
{
	if (bpf_map__value_size(map) <= MAX_ALLOCATED_BYTES)
		bpf_map__set_map_flags(map, BPF_F_NO_PREALLOC);
}

static void size_maps(struct kernel *kernel)
{
	const struct config *config = &kernel->config;
	struct gates_bpf *bpf = kernel->bpf;
	struct btf *btf = bpf_object__btf(bpf->obj);
	unsigned width = config->width, gates = config->rows - 1;
	unsigned cpu_size = fit_vectors(btf, "cpu", CPU_VECTORS * width);
	unsigned sites =
		MAX(32 * kernel->plan->gates->len, kernel->plan->may_grow ? 1 << 16 : 1 << 13);

	fit_vectors(btf, "vector", width);
	size_hash(bpf->maps.threads, fit_vectors(btf, "thread", THREAD_VECTORS * width),
		  gates ? MAX_THREADS : 4, 16 * MIB);
	size_hash(bpf->maps.spans, fit_vectors(btf, "span", width), gates ? 2 * MAX_THREADS : 1,
		  16 * MIB);
	size_hash(bpf->maps.pools, fit_vectors(btf, "pool", width),
		  config->shared_scopes ? 8192 : 1, 8 * MIB);
	size_hash(bpf->maps.kept, sizeof(struct gp_captured), config->rules ? MAX_THREADS : 1,
		  8 * MIB);
	bpf_map__set_value_size(bpf->maps.cpus, cpu_size);
	bpf_map__set_max_entries(bpf->maps.cpus, config->cpus);
	bpf_map__set_value_size(bpf->maps.blank, cpu_size + sizeof(struct thread) -
							 sizeof(((struct thread *)0)->vectors) +
							 sizeof(struct gp_captured));

	bpf_map__set_max_entries(bpf->maps.gates, MAX(gates, 1));
	bpf_map__set_max_entries(bpf->maps.rules, config->rules ? MIN(gates, 2048) : 1);
	bpf_map__set_max_entries(bpf->maps.sites, sites);
	bpf_map__set_max_entries(bpf->maps.actions, sites);
	bpf_map__set_max_entries(bpf->maps.operands, config->frames ? 4096 : 4);
	bpf_map__set_max_entries(bpf->maps.cpu_list, config->cpus);
	bpf_map__set_max_entries(bpf->maps.cells, config->cell_mask + 1);
	bpf_map__set_max_entries(bpf->maps.spills, config->rows * config->columns);
	bpf_map__set_max_entries(bpf->maps.calibration, CALIBRATION_HITS + 1);
	bpf_map__set_max_entries(bpf->maps.counters, config->columns * config->cpus);
	bpf_map__set_max_entries(bpf->maps.targets, config->machine ? 1 : MAX_THREADS);
	bpf_map__set_max_entries(bpf->maps.rows, kernel->plan->by ? 1 << 14 : 1);
	bpf_map__set_max_entries(bpf->maps.resumes, config->frames ? 1 << 14 : 1);
	bpf_map__set_max_entries(bpf->maps.watches, 1024);
	grow_on_demand(bpf->maps.threads);
	grow_on_demand(bpf->maps.spans);
	grow_on_demand(bpf->maps.kept);
	grow_on_demand(bpf->maps.targets);
	grow_on_demand(bpf->maps.resumes);
	if (config->delivers || kernel->plan->by)
		bpf_map__set_max_entries(bpf->maps.notices, 4 * MIB);
}

static void choose_programs(struct kernel *kernel)
{
	const struct config *config = &kernel->config;
	struct gates_bpf *bpf = kernel->bpf;
	bool contexts = config->n_contexts > 1, pools = config->shared_scopes;
	unsigned kinds = 0;

	EACH_HOOK(hook, kernel->plan)
		kinds |= 1 << hook->point->kind;
	const struct {
		struct bpf_program *program;
		bool wanted;
	} optional[] = {
		{ bpf->progs.on_user_site, kernel->plan->probes_code },
		{ bpf->progs.on_hold_site, config->frames },
		{ bpf->progs.on_kernel_site, kinds & 1 << GP_POINT_KERNEL },
		{ bpf->progs.on_tracepoint, config->hooks },
		{ bpf->progs.on_system_call, kernel_dispatches_system_calls(kernel->plan) },
		{ bpf->progs.on_event, kinds & 1 << GP_POINT_EVENT },
		{ bpf->progs.on_watch, kinds & 1 << GP_POINT_WATCH },
		{ bpf->progs.on_line_entry, contexts },
		{ bpf->progs.on_vector_entry, contexts },
		{ bpf->progs.on_hardirq_exit, contexts },
		{ bpf->progs.on_softirq_entry, contexts },
		{ bpf->progs.on_softirq_exit, contexts },
		{ bpf->progs.on_tick, pools },
		{ bpf->progs.on_pooled_event, pools },
		{ bpf->progs.on_pooled_tracepoint, pools },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(optional); i++)
		bpf_program__set_autoload(optional[i].program, optional[i].wanted);
	if (kernel->multi_links) {
		bpf_program__set_expected_attach_type(bpf->progs.on_user_site, ATTACH_UPROBE_MULTI);
		bpf_program__set_expected_attach_type(bpf->progs.on_hold_site, ATTACH_UPROBE_MULTI);
	}
}

/* libbpf's messages go here in place of the terminal. */
static __thread GString *libbpf_log;

static int keep_message(enum libbpf_print_level level, const char *format, va_list arguments)
{
	if (libbpf_log && level == LIBBPF_WARN)
		g_string_append_vprintf(libbpf_log, format, arguments);
	return 0;
}

static bool is_plain(const struct kernel *kernel)
{
#define HAS_VALUE(field, value) &&kernel->config.field == (value)
	return !kernel->plan->samples PLAIN_SHAPE(HAS_VALUE);
}

/* Returns 0 or an errno. */
static int try_load(struct kernel *kernel)
{
	struct bpf_object_skeleton *skeleton;

	gates_bpf__destroy(kernel->bpf);
	kernel->bpf = calloc(1, sizeof(*kernel->bpf));
	if (!kernel->bpf || gates_bpf__create_skeleton(kernel->bpf))
		return ENOMEM;
	skeleton = kernel->bpf->skeleton;
	if (is_plain(kernel))
		skeleton->data = plain_bpf__elf_bytes(&skeleton->data_sz);
	if (bpf_object__open_skeleton(skeleton, NULL))
		return errno;
	memcpy((void *)&kernel->bpf->rodata->config, &kernel->config, sizeof(kernel->config));
	size_maps(kernel);
	choose_programs(kernel);
	kernel_fit_sampling(kernel);
	return -gates_bpf__load(kernel->bpf);
}

static struct gp_error *map_table(struct table *table, struct bpf_map *map)
{
	table->item_size = (bpf_map__value_size(map) + 7) & ~7u;
	table->capacity = bpf_map__max_entries(map);
	table->items = mmap(NULL, table->item_size * table->capacity, PROT_READ | PROT_WRITE,
			    MAP_SHARED, bpf_map__fd(map), 0);
	if (table->items != MAP_FAILED)
		return NULL;
	table->items = NULL;
	return gp_error_errno(errno, NULL, "cannot map the BPF table '%s'", bpf_map__name(map));
}

#define TABLES(X)                                                                                  \
	X(gates)                                                                                   \
	X(rules) X(sites) X(actions) X(operands) X(cpu_list) X(cells) X(spills) X(calibration)

struct gp_error *kernel_load(struct kernel *kernel)
{
	g_autoptr(GString) log = g_string_new(NULL);
	const char *log_file = g_getenv("GATEPROF_BPF_LOG");
	int failure;

	libbpf_set_print(keep_message);
	libbpf_log = log;
	failure = try_load(kernel);
	/* Some kernels advertise bpf_perf_event_read_value() and refuse it: only a load tells. */
	if (failure && kernel->config.multiplexed) {
		kernel->config.plain_reads = true;
		failure = try_load(kernel);
	}
	libbpf_log = NULL;
	if (log_file)
		g_file_set_contents(log_file, log->str, (gssize)log->len, NULL);
	if (failure)
		return gp_error_errno(failure,
				      "gateprof needs Linux 6.1 or later; GATEPROF_BPF_LOG=FILE "
				      "keeps the kernel's reasons",
				      "the kernel refused gateprof's BPF programs");

	kernel->board = &kernel->bpf->bss->board;
#define MAP_TABLE(name) GP_TRY(map_table(&kernel->name, kernel->bpf->maps.name));
	TABLES(MAP_TABLE)
	return NULL;
}

static void unmap_table(struct table *table)
{
	if (table->items)
		munmap(table->items, table->item_size * table->capacity);
}

void kernel_unload(struct kernel *kernel)
{
#define UNMAP_TABLE(name) unmap_table(&kernel->name);
	TABLES(UNMAP_TABLE)
	g_clear_pointer(&kernel->code, g_array_unref);
	gates_bpf__destroy(kernel->bpf);
}

uint32_t kernel_command(struct kernel *kernel, enum command command, uint64_t a, uint64_t b)
{
	uint64_t arguments[] = { command, a, b };
	LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = arguments, .ctx_size_in = sizeof(arguments));

	bpf_prog_test_run_opts(bpf_program__fd(kernel->bpf->progs.on_task), &run);
	return run.retval;
}

void kernel_refresh(struct kernel *kernel)
{
	uint64_t arguments[3] = { COMMAND_REFRESH };

	for (unsigned cpu = 0; cpu < kernel->config.cpus; cpu++) {
		LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = arguments,
			    .ctx_size_in = sizeof(arguments), .flags = BPF_F_TEST_RUN_ON_CPU,
			    .cpu = cpu);

		/* It fails only for a CPU that is offline. */
		bpf_prog_test_run_opts(bpf_program__fd(kernel->bpf->progs.on_task), &run);
	}
}
