#include "engine/kernel/programs.h"

#include "pmu/room.h"

#include "engine/kernel/links.h"
#include "engine/kernel/plain.skel.h"
#include "engine/kernel/sampling.h"
#include "engine/kernel/system_calls.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#define CELLS_MAPPED 65536
#define CELLS_FOR_A_KEY 8
#define MIB (1u << 20)
#define MAX_THREADS 32768
#define MAX_FUNCTIONS 256 /* in one program: the kernel's own limit */
#define MAX_ALLOCATED_BYTES 3968

/* Lockdown for confidentiality takes the helper away. */
static bool may_read_kernel(void)
{
	const struct bpf_insn read_a_word[] = {
		{ .code = BPF_ALU64 | BPF_MOV | BPF_X,
		  .dst_reg = BPF_REG_1,
		  .src_reg = BPF_REG_10 },
		/* NOLINTNEXTLINE(misc-redundant-expression): BPF_ADD and BPF_K are both 0 */
		{ .code = BPF_ALU64 | BPF_ADD | BPF_K, .dst_reg = BPF_REG_1, .imm = -8 },
		{ .code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_2, .imm = 8 },
		{ .code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_3 },
		{ .code = BPF_JMP | BPF_CALL, .imm = BPF_FUNC_probe_read_kernel },
		{ .code = BPF_JMP | BPF_EXIT },
	};
	int program = bpf_prog_load(BPF_PROG_TYPE_RAW_TRACEPOINT, NULL, "Dual MIT/GPL", read_a_word,
				    G_N_ELEMENTS(read_a_word), NULL);

	if (program >= 0)
		close(program);
	return program >= 0;
}

struct gp_error *kernel_check_privilege(void)
{
	const struct bpf_insn nothing[] = {
		{ .code = BPF_ALU64 | BPF_MOV | BPF_K },
		{ .code = BPF_JMP | BPF_EXIT },
	};
	int program = bpf_prog_load(BPF_PROG_TYPE_RAW_TRACEPOINT, NULL, "Dual MIT/GPL", nothing,
				    G_N_ELEMENTS(nothing), NULL);

	if (program == -EMFILE)
		return gp_error_errno(EMFILE, NULL, "cannot load the BPF programs");
	if (program < 0)
		return gp_error_errno(
			-program,
			"run as root, or with CAP_BPF and CAP_PERFMON; 'gateprof doctor' says more",
			"the kernel engine needs privilege to load BPF programs");
	close(program);
	if (!may_read_kernel())
		return gp_error_new(GP_ERROR_PERMISSION,
				    "use --engine inline, or boot with lockdown=integrity",
				    "the kernel is locked down, and BPF may not read its memory");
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

static void make_room_to_park(struct bpf_map *map)
{
	if (bpf_map__value_size(map) <= MAX_ALLOCATED_BYTES)
		bpf_map__set_max_entries(map, GP_MAX_PARKED);
}

static void size_maps(struct kernel_programs *programs)
{
	const struct config *config = &programs->config;
	struct gates_bpf *bpf = programs->bpf;
	struct btf *btf = bpf_object__btf(bpf->obj);
	unsigned width = config->width, gates = config->rows - 1;
	unsigned cpu_size = fit_vectors(btf, "cpu", CPU_VECTORS * width);
	unsigned sites = MAX(32 * programs->plan->gates->len,
			     programs->plan->may_grow || programs->plan->live ? 1 << 16 : 1 << 13);

	fit_vectors(btf, "vector", width);
	size_hash(bpf->maps.threads, fit_vectors(btf, "thread", THREAD_VECTORS * width),
		  gates ? MAX_THREADS : 4, 16 * MIB);
	size_hash(bpf->maps.spans, fit_vectors(btf, "span", width), gates ? 2 * MAX_THREADS : 1,
		  16 * MIB);
	size_hash(bpf->maps.pools, fit_vectors(btf, "pool", width),
		  config->shared_scopes ? 8192 : 1, 8 * MIB);
	size_hash(bpf->maps.kept, sizeof(struct gp_captured), config->rules ? MAX_THREADS : 1,
		  8 * MIB);
	if (config->coroutines) {
		make_room_to_park(bpf->maps.spans);
		make_room_to_park(bpf->maps.coroutines);
		if (config->rules)
			make_room_to_park(bpf->maps.kept);
	}
	bpf_map__set_value_size(bpf->maps.cpus, cpu_size);
	bpf_map__set_max_entries(bpf->maps.cpus, config->cpus);
	bpf_map__set_value_size(bpf->maps.blank, cpu_size + sizeof(struct thread) -
							 sizeof(((struct thread *)0)->vectors) +
							 sizeof(struct gp_captured));

	bpf_map__set_max_entries(bpf->maps.gates, MAX(gates, 1));
	bpf_map__set_max_entries(bpf->maps.rules, config->rules ? MIN(gates, 2048) : 1);
	bpf_map__set_max_entries(bpf->maps.value_steps, config->computes ? 393216 : 1);
	bpf_map__set_max_entries(bpf->maps.texts,
				 config->strings && config->by_value ? GP_MAX_KEYS : 1);
	grow_on_demand(bpf->maps.texts);
	bpf_map__set_max_entries(bpf->maps.sites, sites);
	bpf_map__set_max_entries(bpf->maps.actions, sites);
	bpf_map__set_max_entries(bpf->maps.operands, config->frames ? 4096 : 4);
	bpf_map__set_max_entries(bpf->maps.cpu_list, config->cpus);
	bpf_map__set_max_entries(bpf->maps.cells, config->cell_mask + 1);
	bpf_map__set_max_entries(bpf->maps.spills, config->rows * config->columns);
	bpf_map__set_max_entries(bpf->maps.calibration, CALIBRATION_HITS + 1);
	bpf_map__set_max_entries(bpf->maps.counters, config->columns * config->cpus);
	bpf_map__set_max_entries(bpf->maps.targets, config->machine ? 1 : MAX_THREADS);
	bpf_map__set_max_entries(
		bpf->maps.rows, programs->plan->by ? (config->cell_mask + 1) / CELLS_FOR_A_KEY : 1);
	bpf_map__set_max_entries(bpf->maps.resumes, config->frames ? 1 << 14 : 1);
	bpf_map__set_max_entries(bpf->maps.probed_code, config->frames ? MAX_THREADS : 1);
	bpf_map__set_max_entries(bpf->maps.watches, 1024);
	grow_on_demand(bpf->maps.threads);
	grow_on_demand(bpf->maps.spans);
	grow_on_demand(bpf->maps.kept);
	grow_on_demand(bpf->maps.coroutines);
	grow_on_demand(bpf->maps.targets);
	grow_on_demand(bpf->maps.resumes);
	grow_on_demand(bpf->maps.probed_code);
	if (config->delivers || programs->plan->by)
		bpf_map__set_max_entries(bpf->maps.messages, 4 * MIB);
}

static void choose_programs(struct kernel_programs *programs)
{
	const struct config *config = &programs->config;
	struct gates_bpf *bpf = programs->bpf;
	bool contexts = config->n_contexts > 1, pools = config->shared_scopes;
	unsigned kinds = 0;

	EACH_HOOK(hook, programs->plan)
		kinds |= 1 << hook->point->kind;
	const struct {
		struct bpf_program *program;
		bool wanted;
	} optional[] = {
		{ bpf->progs.on_user_site, programs->plan->probes_code },
		{ bpf->progs.on_hold_site, config->frames },
#ifdef __x86_64__
		{ bpf->progs.on_mapping_change, programs->plan->probes_code },
#endif
		{ bpf->progs.on_kernel_site, kinds & 1 << GP_POINT_KERNEL },
		{ bpf->progs.on_tracepoint, config->hooks },
		{ bpf->progs.on_system_call, kernel_dispatches_system_calls(programs->plan) },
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
	if (programs->multi_links) {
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

static bool is_plain(const struct kernel_programs *programs)
{
#define HAS_VALUE(field, value) &&programs->config.field == (value)
	return !programs->plan->samples PLAIN_SHAPE(HAS_VALUE);
}

/* Returns 0 or an errno. */
static int try_load(struct kernel_programs *programs)
{
	struct bpf_object_skeleton *skeleton;

	gates_bpf__destroy(programs->bpf);
	programs->bpf = calloc(1, sizeof(*programs->bpf));
	if (!programs->bpf || gates_bpf__create_skeleton(programs->bpf))
		return ENOMEM;
	skeleton = programs->bpf->skeleton;
	if (is_plain(programs))
		skeleton->data = plain_bpf__elf_bytes(&skeleton->data_sz);
	if (bpf_object__open_skeleton(skeleton, NULL))
		return errno;
	memcpy((void *)&programs->bpf->rodata->config, &programs->config, sizeof(programs->config));
	size_maps(programs);
	choose_programs(programs);
	kernel_fit_sampling(programs);
	return -gates_bpf__load(programs->bpf);
}

static struct gp_error *map_array(struct kernel_array *array, struct bpf_map *map)
{
	array->item_size = (bpf_map__value_size(map) + 7) & ~7u;
	array->capacity = bpf_map__max_entries(map);
	array->items = mmap(NULL, array->item_size * array->capacity, PROT_READ | PROT_WRITE,
			    MAP_SHARED, bpf_map__fd(map), 0);
	if (array->items != MAP_FAILED)
		return NULL;
	array->items = NULL;
	return gp_error_errno(errno, NULL, "cannot map the BPF table '%s'", bpf_map__name(map));
}

struct extent {
	uint64_t start, size;
};

static void list_code(const struct bpf_program *program, GArray *code)
{
	uint64_t starts[MAX_FUNCTIONS] = { 0 };
	uint32_t sizes[MAX_FUNCTIONS] = { 0 }, length = sizeof(struct bpf_prog_info);
	struct bpf_prog_info info = {
		.nr_jited_ksyms = MAX_FUNCTIONS,
		.nr_jited_func_lens = MAX_FUNCTIONS,
		.jited_ksyms = (uintptr_t)starts,
		.jited_func_lens = (uintptr_t)sizes,
	};

	if (!bpf_program__autoload(program) ||
	    bpf_obj_get_info_by_fd(bpf_program__fd(program), &info, &length))
		return;
	for (unsigned i = 0; i < MAX_FUNCTIONS && starts[i]; i++) {
		struct extent extent = { starts[i], sizes[i] };

		g_array_append_val(code, extent);
	}
}

bool kernel_programs_own(const struct kernel_programs *programs, uint64_t address)
{
	GP_EACH(const struct extent, extent, programs->code)
		if (address - extent->start < extent->size)
			return true;
	return false;
}

#define ARRAYS(X)                                                                                  \
	X(gates)                                                                                   \
	X(rules)                                                                                   \
	X(sites) X(actions) X(operands) X(value_steps) X(cpu_list) X(spills) X(calibration)

static struct gp_error *load(struct kernel_programs *programs)
{
	g_autoptr(GString) log = g_string_new(NULL);
	const char *log_file = g_getenv("GATEPROF_BPF_LOG");
	int failure;

	libbpf_set_print(keep_message);
	libbpf_log = log;
	failure = try_load(programs);
	/* Some kernels advertise bpf_perf_event_read_value() and refuse it: only a load tells. */
	if (failure && programs->config.multiplexed && !programs->config.pinned) {
		programs->config.plain_reads = true;
		failure = try_load(programs);
	}
	libbpf_log = NULL;
	if (log_file)
		g_file_set_contents(log_file, log->str, (gssize)log->len, NULL);
	if (failure == EMFILE)
		return gp_error_errno(failure, NULL, "cannot load the BPF programs");
	if (failure)
		return gp_error_errno(failure,
				      "gateprof needs Linux 6.1 or later; GATEPROF_BPF_LOG=FILE "
				      "keeps the kernel's reasons",
				      "the kernel refused gateprof's BPF programs");

	programs->board = &programs->bpf->bss->board;
#define MAP_ARRAY(name) GP_TRY(map_array(&programs->name, programs->bpf->maps.name));
	ARRAYS(MAP_ARRAY)
	return NULL;
}

struct gp_error *kernel_programs_load(struct gp_plan *plan, bool may_pin,
				      struct kernel_programs **out)
{
	g_autoptr(kernel_programs) programs = g_new0(struct kernel_programs, 1);
	struct bpf_program *program;

	programs->plan = plan;
	programs->multi_links = kernel_has_multi_links();
	programs->code = GP_ARRAY_OF(struct extent);
	programs->config.pinned = may_pin && gp_events_room(plan->events) != GP_ROOM_NONE;
	GP_TRY(kernel_configure(plan, &programs->config, programs->column_of));
	GP_TRY(load(programs));
	GP_EACH(const int, cpu, plan->target.cpus)
		if ((unsigned)*cpu < programs->config.cpus)
			*KERNEL_ITEM(programs->cpu_list, uint32_t, *cpu) = true;
	if (plan->samples)
		bpf_object__for_each_program(program, programs->bpf->obj)
			list_code(program, programs->code);
	*out = g_steal_pointer(&programs);
	return NULL;
}

/* The table can take 128 MiB, so only a part of it is ever mapped. */
bool kernel_programs_each_cell(const struct kernel_programs *programs,
			       void (*visit)(void *context, const struct cell *cell), void *context)
{
	size_t count = MIN(programs->config.cell_mask + 1, CELLS_MAPPED);
	size_t size = count * sizeof(struct cell);

	for (size_t first = 0; first <= programs->config.cell_mask; first += count) {
		struct cell *cells = mmap(NULL, size, PROT_READ, MAP_SHARED,
					  bpf_map__fd(programs->bpf->maps.cells),
					  (off_t)(first * sizeof(struct cell)));

		if (cells == MAP_FAILED)
			return false;
		for (size_t i = 0; i < count; i++)
			if (cells[i].count)
				visit(context, &cells[i]);
		munmap(cells, size);
	}
	return true;
}

static void unmap_array(struct kernel_array *array)
{
	if (array->items)
		munmap(array->items, array->item_size * array->capacity);
}

void kernel_programs_free(struct kernel_programs *programs)
{
	if (!programs)
		return;
#define UNMAP_ARRAY(name) unmap_array(&programs->name);
	ARRAYS(UNMAP_ARRAY)
	g_array_unref(programs->code);
	gates_bpf__destroy(programs->bpf);
	g_free(programs);
}

bool kernel_programs_fit(const struct kernel_programs *programs)
{
	g_autoptr(gp_error) error = NULL;
	int column_of[GP_MAX_EVENTS];
	struct config needed;

	memset(&needed, 0, sizeof(needed));
	needed.pinned = programs->config.pinned;
	error = kernel_configure(programs->plan, &needed, column_of);
	needed.plain_reads = programs->config.plain_reads;
	/* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): both began as zeroes */
	return !error && !memcmp(&needed, &programs->config, sizeof(needed));
}

uint32_t kernel_command(const struct kernel_programs *programs, enum command command, uint64_t a,
			uint64_t b)
{
	uint64_t arguments[] = { command, a, b };
	LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = arguments, .ctx_size_in = sizeof(arguments));

	bpf_prog_test_run_opts(bpf_program__fd(programs->bpf->progs.on_task), &run);
	return run.retval;
}

void kernel_refresh(const struct kernel_programs *programs)
{
	uint64_t arguments[3] = { COMMAND_REFRESH };

	for (unsigned cpu = 0; cpu < programs->config.cpus; cpu++) {
		LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = arguments,
			    .ctx_size_in = sizeof(arguments), .flags = BPF_F_TEST_RUN_ON_CPU,
			    .cpu = cpu);

		/* It fails only for a CPU that is offline. */
		bpf_prog_test_run_opts(bpf_program__fd(programs->bpf->progs.on_task), &run);
	}
}
