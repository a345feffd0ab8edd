#include "perfdata/tasks.h"

#include "perfdata/jit_files.h"
#include "perfdata/runtimes.h"
#include "perfdata/stream.h"
#include "symbols/function.h"
#include "symbols/symtab.h"

#include <sys/mman.h>

#define CACHE_BITS 15
#define NEARBY_MAPS 6 /* an ELF file and its bss take no more mappings than this */
#define NEARBY_ANCESTORS 8
#define DELETED " (deleted)"

struct gp_space {
	struct gp_maps *maps;
	uint64_t stamp;		   /* changes with the maps, and is no other space's */
	struct gp_image *unmapped; /* stands for what no map covers */
	/*
	 * The maps from before the last exec. Samples taken in the rest of that system call still
	 * have the old program's addresses on their stacks.
	 */
	struct gp_maps *before_exec;
	uint32_t parent;
	struct gp_image *jit; /* once the process has generated code of its own */
	int runtime;	      /* see runtimes.h */
	uint64_t used_stamp;  /* when all its images were last said to be used */
};

struct cached {
	uint64_t address, stamp; /* the stamp's lowest bit is is_call */
	const struct gp_location *location;
};

struct gp_tasks {
	struct gp_images *images;
	struct gp_unwinder *unwinder;
	GHashTable *comms;   /* tid -> name */
	GHashTable *leaders; /* tid -> pid */
	GHashTable *spaces;  /* pid -> struct gp_space */
	struct gp_space *kernel, *guest;
	GStringChunk *strings;
	uint64_t last_stamp;
	struct gp_runtimes runtimes;
	struct cached cache[1 << CACHE_BITS];
};

static void restamp(struct gp_tasks *tasks, struct gp_space *space)
{
	tasks->last_stamp += 2;
	space->stamp = tasks->last_stamp;
}

static struct gp_space *new_space(struct gp_tasks *tasks, enum gp_image_kind kind, const char *rest)
{
	struct gp_space *space = g_new0(struct gp_space, 1);

	space->maps = gp_maps_new();
	space->runtime = -1;
	space->unmapped = gp_images_get(tasks->images, kind, rest, NULL, 0);
	restamp(tasks, space);
	return space;
}

static void free_space(void *data)
{
	struct gp_space *space = data;

	gp_maps_release(space->maps);
	g_clear_pointer(&space->before_exec, gp_maps_release);
	g_free(space);
}

struct gp_tasks *gp_tasks_new(bool live)
{
	struct gp_tasks *tasks = g_new0(struct gp_tasks, 1);

	tasks->images = gp_images_new(live);
	tasks->unwinder = gp_unwinder_new();
	tasks->comms = g_hash_table_new(NULL, NULL);
	tasks->leaders = g_hash_table_new(NULL, NULL);
	tasks->spaces = g_hash_table_new_full(NULL, NULL, NULL, free_space);
	tasks->kernel = new_space(tasks, GP_IMAGE_KERNEL, GP_KERNEL_IMAGE);
	tasks->guest = new_space(tasks, GP_IMAGE_OPAQUE, "[guest]");
	tasks->strings = g_string_chunk_new(4096);
	g_hash_table_insert(tasks->comms, GUINT_TO_POINTER(0), "swapper");
	return tasks;
}

void gp_tasks_free(struct gp_tasks *tasks)
{
	if (!tasks)
		return;
	g_hash_table_unref(tasks->comms);
	g_hash_table_unref(tasks->leaders);
	g_hash_table_unref(tasks->spaces);
	free_space(tasks->kernel);
	free_space(tasks->guest);
	gp_unwinder_free(tasks->unwinder);
	gp_images_free(tasks->images);
	g_string_chunk_free(tasks->strings);
	g_free(tasks);
}

struct gp_images *gp_tasks_images(struct gp_tasks *tasks)
{
	return tasks->images;
}

const char *gp_tasks_comm(struct gp_tasks *tasks, uint32_t pid, uint32_t tid)
{
	const char *comm = g_hash_table_lookup(tasks->comms, GUINT_TO_POINTER(tid));

	return comm ? comm : g_hash_table_lookup(tasks->comms, GUINT_TO_POINTER(pid));
}

uint32_t gp_tasks_process_of(struct gp_tasks *tasks, uint32_t tid)
{
	uint32_t pid = GPOINTER_TO_UINT(g_hash_table_lookup(tasks->leaders, GUINT_TO_POINTER(tid)));

	return pid ? pid : tid;
}

static void name_thread(struct gp_tasks *tasks, uint32_t pid, uint32_t tid, const char *comm)
{
	g_hash_table_insert(tasks->comms, GUINT_TO_POINTER(tid), (char *)comm);
	g_hash_table_insert(tasks->leaders, GUINT_TO_POINTER(tid), GUINT_TO_POINTER(pid));
}

struct gp_space *gp_tasks_space(struct gp_tasks *tasks, uint32_t pid, unsigned mode)
{
	struct gp_space *space;

	if (mode == PERF_RECORD_MISC_KERNEL)
		return tasks->kernel;
	if (mode != PERF_RECORD_MISC_USER && mode != PERF_RECORD_MISC_CPUMODE_UNKNOWN)
		return tasks->guest;
	space = g_hash_table_lookup(tasks->spaces, GUINT_TO_POINTER(pid));
	if (!space) {
		space = new_space(tasks, GP_IMAGE_OPAQUE, "[unknown]");
		g_hash_table_insert(tasks->spaces, GUINT_TO_POINTER(pid), space);
	}
	return space;
}

static struct gp_space *process(struct gp_tasks *tasks, uint32_t pid)
{
	return gp_tasks_space(tasks, pid, PERF_RECORD_MISC_USER);
}

static void add_map(struct gp_tasks *tasks, struct gp_space *space, const struct gp_map *map)
{
	space->maps = gp_maps_add(space->maps, map);
	if (map->executable)
		restamp(tasks, space);
}

static bool is_anonymous(const char *path)
{
	static const char *const prefixes[] = { "//anon", "/dev/zero", "/anon_hugepage", "/memfd:",
						"/SYSV",  "[heap]",    "[stack",	 "[anon" };

	for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++)
		if (g_str_has_prefix(path, prefixes[i]))
			return true;
	return !*path;
}

/* A short-lived process may have gone, but its container is usually still its parent's. */
static struct gp_image *file_image(struct gp_tasks *tasks, const struct gp_map *map,
				   const struct gp_file_identity *identity, uint32_t pid,
				   bool *held)
{
	g_autofree char *path = g_strdup(map->path);
	struct gp_image *image;

	/* With a build id, a file of the same name may yet prove to be the same. */
	if (identity->id.size && g_str_has_suffix(path, DELETED))
		path[strlen(path) - strlen(DELETED)] = '\0';
	image = gp_images_get(tasks->images, GP_IMAGE_FILE, path, identity, pid);
	*held = gp_image_hold(image, pid, map->start, map->end);
	for (int i = 0; !*held && pid && i < NEARBY_ANCESTORS; i++) {
		pid = process(tasks, pid)->parent;
		*held = gp_image_hold(image, pid, 0, 0);
	}
	return image;
}

static struct gp_image *jit_image(struct gp_tasks *tasks, uint32_t pid, const char *dump)
{
	struct gp_space *space = process(tasks, pid);

	space->jit = gp_images_jit(tasks->images, pid);
	gp_image_watch_jit(space->jit, dump);
	return space->jit;
}

static struct gp_image *user_image(struct gp_tasks *tasks, const struct gp_map *map,
				   const struct gp_file_identity *identity, uint32_t pid)
{
	bool is_memfd = g_str_has_prefix(map->path, "/memfd:"), held;
	struct gp_image *image;

	if (gp_is_probe_path(map->path))
		return gp_images_get(tasks->images,
				     *map->path == '/' && !is_anonymous(map->path)
					     ? GP_IMAGE_FILE
					     : GP_IMAGE_OPAQUE,
				     map->path, identity, pid);
	if (gp_is_jitdump(map->path))
		return jit_image(tasks, pid, map->path);
	if (is_anonymous(map->path) && !is_memfd)
		return jit_image(tasks, pid, NULL);
	/* A 32-bit process has another vDSO than ours, which is copied as a file would be. */
	if (g_str_equal(map->path, "[vdso]") && map->start > UINT32_MAX)
		return gp_images_get(tasks->images, GP_IMAGE_VDSO, map->path, identity, pid);
	if (*map->path != '/' && !g_str_equal(map->path, "[vdso]"))
		return gp_images_get(tasks->images, GP_IMAGE_OPAQUE, map->path, NULL, pid);
	if (gp_runtime_of(map->path) >= 0)
		process(tasks, pid)->runtime = gp_runtime_of(map->path);
	image = file_image(tasks, map, identity, pid, &held);
	/* A memfd holds either a library or a compiler's output. */
	return is_memfd && !held && !identity->id.size ? jit_image(tasks, pid, NULL) : image;
}

static void add_kernel_map(struct gp_tasks *tasks, struct gp_map *map,
			   const struct gp_file_identity *identity)
{
	struct gp_origin *origin = gp_images_origin(tasks->images);

	if (!g_str_has_prefix(map->path, GP_KERNEL_IMAGE)) {
		map->image = gp_images_get(tasks->images, GP_IMAGE_MODULE, map->path, identity, 0);
		add_map(tasks, tasks->kernel, map);
		return;
	}
	/* The name ends in a symbol, and the offset is where that was. */
	origin->kernel_symbol = map->path + strlen(GP_KERNEL_IMAGE);
	origin->kernel_address = map->file_offset;
	if (identity->id.size)
		gp_images_expect(tasks->images, GP_KERNEL_IMAGE, &identity->id);
}

static void take_mmap(struct gp_tasks *tasks, const struct gp_raw_record *record,
		      struct gp_cursor in)
{
	unsigned mode = record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
	struct gp_map map = { .executable = !(record->misc & PERF_RECORD_MISC_MMAP_DATA) };
	struct gp_file_identity identity = { 0 };
	uint32_t pid = gp_cursor_u32(&in);

	gp_cursor_u32(&in);
	map.start = gp_cursor_u64(&in);
	map.end = map.start + gp_cursor_u64(&in);
	map.file_offset = gp_cursor_u64(&in);
	if (record->type == PERF_RECORD_MMAP2) {
		struct gp_cursor file = gp_cursor_part(&in, 4 + sizeof(identity.id.bytes));

		if (!in.overrun && record->misc & PERF_RECORD_MISC_MMAP_BUILD_ID) {
			identity.id.size = MIN(file.at[0], sizeof(identity.id.bytes));
			memcpy(identity.id.bytes, file.at + 4, identity.id.size);
		} else if (gp_cursor_take(&file, 4 + 4)) {
			/* That was the device, which overlayfs and btrfs do not show as it is. */
			identity.inode = gp_cursor_u64(&file);
		}
		gp_cursor_take(&in, 4 + 4); /* protection, which some writers leave 0, and flags */
	}
	map.path = g_string_chunk_insert_const(tasks->strings, gp_cursor_string(&in));
	if (in.overrun)
		return;
	if (mode == PERF_RECORD_MISC_KERNEL) {
		add_kernel_map(tasks, &map, &identity);
	} else if (mode == PERF_RECORD_MISC_USER || mode == PERF_RECORD_MISC_CPUMODE_UNKNOWN) {
		map.image = map.executable ? user_image(tasks, &map, &identity, pid) : NULL;
		add_map(tasks, process(tasks, pid), &map);
	}
}

static void take_comm(struct gp_tasks *tasks, const struct gp_raw_record *record,
		      struct gp_cursor in)
{
	uint32_t pid = gp_cursor_u32(&in), tid = gp_cursor_u32(&in);
	const char *comm = gp_cursor_string(&in);
	struct gp_space *space;

	if (in.overrun)
		return;
	name_thread(tasks, pid, tid, g_string_chunk_insert_const(tasks->strings, comm));
	if (!(record->misc & PERF_RECORD_MISC_COMM_EXEC))
		return;
	space = process(tasks, pid);
	g_clear_pointer(&space->before_exec, gp_maps_release);
	space->before_exec = space->maps;
	space->runtime = -1;
	space->maps = gp_maps_new();
}

static void take_fork(struct gp_tasks *tasks, const struct gp_raw_record *record,
		      struct gp_cursor in)
{
	uint32_t pid = gp_cursor_u32(&in), parent_pid = gp_cursor_u32(&in);
	uint32_t tid = gp_cursor_u32(&in), parent_tid = gp_cursor_u32(&in);
	struct gp_space *space;

	/* perf makes up such a record for a process that was already there; its own maps follow. */
	if (in.overrun || record->misc & PERF_RECORD_MISC_FORK_EXEC)
		return;
	name_thread(tasks, pid, tid, gp_tasks_comm(tasks, parent_pid, parent_tid));
	if (pid == parent_pid || pid != tid)
		return;
	space = process(tasks, pid);
	g_clear_pointer(&space->before_exec, gp_maps_release);
	gp_maps_release(space->maps);
	space->maps = gp_maps_share(process(tasks, parent_pid)->maps);
	space->parent = parent_pid;
	space->runtime = process(tasks, parent_pid)->runtime;
	space->jit = process(tasks, parent_pid)->jit;
	restamp(tasks, space);
}

static void take_ksymbol(struct gp_tasks *tasks, struct gp_cursor in)
{
	struct gp_map map = { .start = gp_cursor_u64(&in), .executable = true };
	bool gone;

	map.end = map.start + gp_cursor_u32(&in);
	gp_cursor_u16(&in);
	gone = gp_cursor_u16(&in) & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER;
	map.path = g_string_chunk_insert_const(tasks->strings, gp_cursor_string(&in));
	if (in.overrun)
		return;
	map.image = gone ? NULL : gp_images_get(tasks->images, GP_IMAGE_KSYMBOL, map.path, NULL, 0);
	add_map(tasks, tasks->kernel, &map);
}

/* An exit changes nothing: a thread is still sampled after that record, on its way out. */
void gp_tasks_apply(struct gp_tasks *tasks, const void *record, size_t size, bool swap)
{
	struct gp_raw_record raw;
	struct gp_cursor in;

	if (size < sizeof(struct perf_event_header))
		return;
	raw = gp_raw_record(record, swap);
	raw.size = (uint16_t)MIN(raw.size, size);
	in = gp_raw_record_body(&raw, swap);
	if (raw.type == PERF_RECORD_MMAP || raw.type == PERF_RECORD_MMAP2)
		take_mmap(tasks, &raw, in);
	else if (raw.type == PERF_RECORD_COMM)
		take_comm(tasks, &raw, in);
	else if (raw.type == PERF_RECORD_FORK)
		take_fork(tasks, &raw, in);
	else if (raw.type == PERF_RECORD_KSYMBOL)
		take_ksymbol(tasks, in);
}

static const struct gp_map *map_at(const struct gp_space *space, uint64_t address)
{
	const struct gp_map *map = gp_maps_at(space->maps, address);

	return map || !space->before_exec ? map : gp_maps_at(space->before_exec, address);
}

const struct gp_map *gp_tasks_map_at(struct gp_tasks *tasks, uint32_t pid, uint64_t address)
{
	return map_at(process(tasks, pid), address);
}

void gp_tasks_advance(struct gp_tasks *tasks, uint32_t pid, uint64_t time_ns)
{
	struct gp_space *space = process(tasks, pid);

	if (space->jit && gp_image_advance(space->jit, time_ns))
		restamp(tasks, space);
}

void gp_tasks_use(struct gp_tasks *tasks, const struct gp_perf_sample *sample)
{
	struct gp_space *space = process(tasks, sample->pid);
	const struct gp_map *map;

	for (size_t i = 0; i <= sample->callchain.count; i++) {
		/* A return address may be the first byte after its function. */
		uint64_t address = i ? gp_word(&sample->callchain, i - 1) : sample->ip;

		map = address < PERF_CONTEXT_MAX ? map_at(space, address) : NULL;
		if (map && map->image) {
			gp_image_use(map->image, address);
			gp_image_use(map->image, address - 1);
		}
	}
}

void gp_tasks_use_all(struct gp_tasks *tasks, uint32_t pid)
{
	struct gp_space *space = process(tasks, pid);

	if (space->used_stamp == space->stamp)
		return;
	space->used_stamp = space->stamp;
	for (const struct gp_map *map = gp_maps_above(space->maps, 0); map;
	     map = gp_maps_above(space->maps, map->start))
		if (map->image)
			gp_image_use(map->image, 0);
}

void gp_tasks_count_sample(struct gp_tasks *tasks, const struct gp_sample *sample)
{
	int runtime = process(tasks, (uint32_t)sample->pid)->runtime;

	if (runtime >= 0)
		gp_runtimes_count(&tasks->runtimes, runtime, sample);
}

void gp_tasks_advise(const struct gp_tasks *tasks, GPtrArray *sentences)
{
	gp_runtimes_advise(&tasks->runtimes, sentences);
}

static uint64_t offset_in(const struct gp_map *map, uint64_t address)
{
	return address - map->start + map->file_offset;
}

const struct gp_location *gp_tasks_locate(struct gp_tasks *tasks, struct gp_space *space,
					  uint64_t address, bool is_call)
{
	uint64_t stamp = space->stamp | is_call;
	struct cached *cached =
		&tasks->cache[(address + (stamp << 20)) * UINT64_C(0x9e3779b97f4a7c15) >>
			      (64 - CACHE_BITS)];
	const struct gp_map *map;

	if (cached->address == address && cached->stamp == stamp)
		return cached->location;
	*cached = (struct cached){ address, stamp };
	/* The call may be its function's last instruction. A uretprobe returns to a page's start.
	 */
	map = map_at(space, address);
	if (is_call && !(map && address == map->start && gp_is_probe_path(map->path)))
		map = map_at(space, --address);
	cached->location =
		map && map->image
			? gp_image_locate(map->image, address, offset_in(map, address), is_call)
			: gp_image_locate(space->unmapped, address, address, is_call);
	return cached->location;
}

struct unwinding {
	struct gp_tasks *tasks;
	const struct gp_space *space;
	const struct gp_perf_sample *sample;
};

static bool find_code(void *context, uint64_t address, struct gp_code *code)
{
	const struct unwinding *unwinding = context;
	const struct gp_map *map = map_at(unwinding->space, address);

	if (!map || !map->image)
		return false;
	/* While recording this reads a file, which most stacks have no use for. */
	if (map->image == unwinding->space->jit)
		gp_tasks_advance(unwinding->tasks, unwinding->sample->pid, unwinding->sample->time);
	gp_image_code(map->image, address, offset_in(map, address), code);
	return true;
}

/* Where the kernel's chain of frame pointers goes on from the last unwound frame; or 0. */
static size_t continuation(const struct gp_space *space, const struct gp_words *chain,
			   const uint64_t *unwound, size_t count)
{
	size_t times = 0;

	/* Under recursion the last address is there many times, and the same one must be found. */
	for (size_t i = 0; i < count; i++)
		times += unwound[i] == unwound[count - 1];
	for (size_t at = gp_chain_user_part(chain); count && at + 1 < chain->count; at++) {
		if (gp_word(chain, at) == unwound[count - 1] && --times == 0) {
			const struct gp_map *caller = map_at(space, gp_word(chain, at + 1));

			/* In code without frame pointers, what the kernel took for a frame is data.
			 */
			return caller && caller->executable ? at + 1 : 0;
		}
	}
	return 0;
}

size_t gp_tasks_unwind(struct gp_tasks *tasks, const struct gp_perf_sample *sample,
		       const struct gp_probe_state *probes, uint64_t *addresses, size_t max,
		       bool *whole)
{
	const struct gp_register_set *wide = gp_images_origin(tasks->images)->arch;
	const struct gp_register_set *arch =
		wide && sample->user_regs.abi == PERF_SAMPLE_REGS_ABI_32 ? wide->narrow : wide;
	struct unwinding unwinding = { tasks, process(tasks, sample->pid), sample };
	struct gp_unwind_input input = {
		.arch = arch,
		.stack = sample->stack,
		.stack_size = sample->stack_size,
		.stepped = probes ? probes->stepped : 0,
		.returns = probes ? probes->returns : NULL,
		.n_returns = probes ? probes->n_returns : 0,
		.find_code = find_code,
		.context = &unwinding,
	};

	*whole = false;
	if (!arch || !arch->unwind_mask || !sample->user_regs.abi || sample->user_regs.values.swap)
		return 0;
	for (unsigned bit = 0; bit < arch->count; bit++) {
		const struct gp_register *reg = &arch->registers[bit];

		if (reg->name && reg->dwarf >= 0 &&
		    gp_perf_regs_get(&sample->user_regs, bit, &input.registers[reg->dwarf]))
			input.known |= UINT64_C(1) << reg->dwarf;
	}

	size_t count = gp_unwind(tasks->unwinder, &input, addresses, max, whole);
	size_t at =
		*whole ? 0 : continuation(unwinding.space, &sample->callchain, addresses, count);

	*whole |= at != 0;
	while (at && at < sample->callchain.count && count < max)
		addresses[count++] = gp_word(&sample->callchain, at++);
	return count;
}

static const char *kernel_variable(struct gp_tasks *tasks, uint64_t address)
{
	struct gp_code code;

	gp_image_code(tasks->kernel->unmapped, address, address, &code);
	return code.object ? gp_object_variable_at(code.object, code.address, NULL) : NULL;
}

const char *gp_tasks_variable(struct gp_tasks *tasks, uint32_t pid, uint64_t address,
			      const char **mapping)
{
	const struct gp_maps *maps = process(tasks, pid)->maps;
	const struct gp_map *own = gp_maps_at(maps, address), *map = gp_maps_below(maps, address);
	const char *name = NULL;

	if (address >> 63) {
		*mapping = GP_KERNEL_IMAGE;
		return kernel_variable(tasks, address);
	}
	*mapping = own ? own->path : NULL;
	for (int i = 0; i < NEARBY_MAPS && map && !map->image; i++)
		map = map->start ? gp_maps_below(maps, map->start - 1) : NULL;
	name = map ? gp_variable_near(map, address) : NULL;
	if (!name) {
		/* Constants may lie before the code. */
		map = gp_maps_above(maps, address);
		name = map ? gp_variable_near(map, address) : NULL;
	}
	if (name)
		*mapping = map->path;
	return name;
}
