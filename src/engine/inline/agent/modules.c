/*
 * The objects that the process has loaded, and the patching of new ones.
 *
 * The agent patches only code that no thread can be running: at an exec there is one thread, and
 * later the loader tells of a library, with its lock held, before it has run any of it. All other
 * patching is the injector's, which works on the same table while every thread is stopped.
 */
#include "patched_code.h"
#include "preemption.h"
#include "readable.h"
#include "soft.h"
#include "thread.h"

#include <link.h>
#include <sys/mman.h>

#define REACH 0x7fff0000UL /* of a 32-bit displacement */
#define LOWEST_ADDRESS 0x100000UL
#define MOST_TRIES 256

static bool has_updated;

static bool in_reach(uint64_t address, size_t size, uint64_t start, uint64_t end)
{
	return (address + size > end ? address + size : end) - (address < start ? address : start) <
	       REACH;
}

static void *map_at(uint64_t address, size_t size, int protection, uint64_t start, uint64_t end)
{
	void *memory =
		map_memory(address, size, protection,
			   MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED_NOREPLACE : 0), -1);

	if (!memory || in_reach((uintptr_t)memory, size, start, end))
		return memory;
	unmap_memory(memory, size);
	return NULL;
}

/* Above a program is its heap, so there the search starts as far away as it can. */
static bool map_trampolines(struct gp_module *module, int protection)
{
	const struct gp_patch_set *set = first_set(module);
	uint64_t start = module->bias + set->start, end = module->bias + set->end;
	uint64_t size = set->reserved_bytes, step = (size + 2 * GP_PAGE_BYTES) & -GP_PAGE_BYTES;
	/* The kernel will choose a place near the agent's. */
	void *memory = in_reach((uintptr_t)__ehdr_start, size, start, end)
			       ? map_at(0, size, protection, start, end)
			       : NULL;

	for (unsigned i = 1; !memory && i < MOST_TRIES; i++) {
		uint64_t distance = (uint64_t)i * i * step;

		if (start < LOWEST_ADDRESS + distance || distance > REACH)
			break;
		memory = map_at((start & -GP_PAGE_BYTES) - distance, size, protection, start, end);
	}
	for (unsigned i = 1; !memory && i < MOST_TRIES; i++)
		memory = map_at(((start + REACH) & -GP_PAGE_BYTES) - step -
					i * (REACH / MOST_TRIES & -GP_PAGE_BYTES),
				size, protection, start, end);
	module->trampolines = (uintptr_t)memory;
	return memory;
}

static void learn_from(const struct gp_patch_set *set)
{
	tasks_expect_libc(set->facts.libc);
	has_go_gates |= set->facts.has_go_gates;
	has_go_runtime |= set->facts.has_go_runtime;
	if (set->facts.hides_system_calls)
		sandbox_distrust();
}

/* V8 would copy its builtins, patches and all, if it did not find their file in /proc/self/maps. */
static void reserve_originals(struct gp_module *module)
{
	const struct gp_patch_set *set = first_set(module);
	uint64_t start = set->text_start & -GP_PAGE_BYTES,
		 bytes = (set->text_end - start + GP_PAGE_BYTES - 1) & -GP_PAGE_BYTES;
	uint64_t range = 0;

	/* A page at each end keeps the originals from joining another mapping of their file. */
	if (!set->facts.needs_one_mapping)
		range = (uintptr_t)map_memory(0, bytes + 2 * GP_PAGE_BYTES, PROT_NONE,
					      MAP_PRIVATE | MAP_ANONYMOUS, -1);
	if (range)
		module->originals =
			(struct gp_originals){ range, bytes + 2 * GP_PAGE_BYTES,
					       range + GP_PAGE_BYTES - (module->bias + start) };
}

/* The injector fills the trampolines in, so they need never be writable. */
void modules_prepare(void)
{
	EACH_MODULE(module)
	{
		if (!module->patch_set)
			continue;
		learn_from(first_set(module));
		if (!module->trampolines && gp_set_needs_trampolines(first_set(module)))
			map_trampolines(module, PROT_READ | PROT_EXEC);
		if (!module->wants_shield || module->originals.bytes)
			continue;
		module->wants_shield = !shield_patches(module, false);
		if (module->wants_shield)
			reserve_originals(module);
	}
}

static bool code_is(uint64_t address, const uint8_t *bytes, size_t size)
{
	const uint8_t *code = as_pointer(address);

	while (size && code[size - 1] == bytes[size - 1])
		size--;
	return !size;
}

/* A debugger's breakpoint, or a program that writes its own code, shows here. */
static bool is_untouched(const struct gp_module *module, const struct gp_patch_set *set)
{
	const struct gp_patch *patches = in_control(set->patches);

	for (unsigned i = 0; i < set->n_patches; i++)
		if (!patches[i].replaces && !code_is(module->bias + patches[i].address,
						     patches[i].before, patches[i].length))
			return false;
	return true;
}

/* The code never loses PROT_EXEC: a policy that refuses the first change would refuse it back. */
static bool protect(const struct gp_module *module, int also)
{
	const struct gp_patch_set *set = first_set(module);

	for (unsigned i = 0; i < set->n_segments; i++)
		if (SYSCALL(mprotect, (long)(module->bias + set->segments[i].start),
			    (long)set->segments[i].bytes, set->segments[i].protection | also))
			return false;
	return true;
}

/* The offset of the last set that was written, or 0. gateprof may add another at any moment. */
static uint32_t write_trampolines(const struct gp_module *module)
{
	uint8_t *code = as_pointer(module->trampolines);
	uint32_t last = 0;

	for (uint32_t next = module->patch_set; next;) {
		const struct gp_patch_set *set = in_control(last = next);

		if (!is_untouched(module, set))
			return 0;
		memcpy(code + set->code_offset, in_control(set->code), set->code_bytes);
		gp_link_trampolines(code + set->code_offset, module, set, in_control(set->fixups));
		next = LOAD(set->next);
	}
	memcpy(code, resident->entries, sizeof(resident->entries));
	return last;
}

static void write_patches(const struct gp_module *module)
{
	for (uint32_t next = module->patch_set; next;) {
		const struct gp_patch_set *set = in_control(next);
		const struct gp_patch *patches = in_control(set->patches);

		for (unsigned i = 0; i < set->n_patches; i++) {
			struct gp_patch linked = gp_link_patch(&patches[i], module);

			memcpy(as_pointer(module->bias + linked.address), linked.after,
			       linked.length);
		}
		next = next == module->applied ? 0 : set->next;
	}
}

static void raise_semaphores(const struct gp_module *module)
{
	const struct gp_object_facts *facts = &first_set(module)->facts;
	const uint64_t *addresses = in_control(facts->semaphores);

	for (unsigned i = 0; i < facts->n_semaphores; i++)
		++*(uint16_t *)as_pointer(module->bias + addresses[i]);
}

static bool patch(struct gp_module *module)
{
	size_t size = first_set(module)->reserved_bytes;
	uint32_t last;

	if (!map_trampolines(module, PROT_READ | PROT_WRITE))
		return false;
	/* Once the code is writable no uprobe can come, so only then is it compared. */
	last = protect(module, PROT_WRITE) ? write_trampolines(module) : 0;
	if (!last ||
	    SYSCALL(mprotect, (long)module->trampolines, (long)size, PROT_READ | PROT_EXEC)) {
		unmap_memory(as_pointer(module->trampolines), size);
		module->trampolines = 0;
		protect(module, 0);
		return false;
	}
	module->applied = last;
	write_patches(module);
	raise_semaphores(module);
	shield_patches(module, true);
	return true;
}

/* So that record can tell which samples fell in probes. */
static void report_code(struct gp_own_code code)
{
	struct gp_request *request =
		control->delivers_all_outcomes ? request_new(GP_TELL_OWN_CODE) : NULL;
	struct gp_reply reply;

	if (!request)
		return;
	memcpy(request->biases, &code, sizeof(code));
	request_send(request, &reply);
}

/* False if it needs patches that the agent may not make. */
static bool take_set(struct gp_module *module, uint32_t offset)
{
	STORE(module->patch_set, offset);
	if (!offset)
		return true;
	learn_from(first_set(module));
	if (!gp_set_needs_trampolines(first_set(module)))
		return true;
	if (!patch(module))
		return false;
	report_code((struct gp_own_code){ module->trampolines, first_set(module)->reserved_bytes,
					  first_set(module)->object, module->bias });
	return true;
}

static struct gp_module *add_module(uint64_t bias)
{
	struct gp_module *module = resident->modules;

	while (module < resident->modules + resident->n_modules && module->used)
		module++;
	if (module == resident->modules + GP_MODULES) {
		report_trouble(GP_TROUBLE_PATCH);
		return NULL;
	}
	*module = (struct gp_module){ .bias = bias, .used = true, .listed = true };
	if (module == resident->modules + resident->n_modules)
		STORE(resident->n_modules, resident->n_modules + 1);
	return module;
}

/* With no modules, it asks about everything that is mapped. False as take_set(). */
static bool patch_batch(struct gp_module **batch, unsigned count)
{
	struct gp_request *request;
	struct gp_reply reply;
	bool patched = true;

	/* A thread that keeps loading libraries would be waiting here at each try to leave. */
	if (count && LOAD(control->stopped))
		return true;
	request = request_new(GP_ASK_PATCHES);
	if (!request)
		return true;
	request->count = count;
	request->at_start = resident->start.at_exec && !has_updated;
	for (unsigned i = 0; i < count; i++)
		request->biases[i] = batch[i]->bias;
	if (!request_send(request, &reply))
		return true;
	for (unsigned i = 0; i < reply.count && (!count || i < count); i++) {
		struct gp_module *module = count ? batch[i] : add_module(reply.sets[i].bias);

		patched &= !module || take_set(module, reply.sets[i].patch_set);
	}
	return patched;
}

/* The injector can write code that may not be made writable, and can leave single functions out. */
static void ask_injector(void)
{
	struct gp_request *request = request_new(GP_ASK_SYNC);
	struct gp_reply reply;

	if (request)
		request_send(request, &reply);
	/* With no answer, libc has no patches, and a filter would go unseen. */
	EACH_MODULE(module)
	if (module->used && module->patch_set && !module->applied && first_set(module)->facts.libc)
		sandbox_forbid_all();
}

void modules_start(void)
{
	bool patched;

	STORE(resident->updating, true);
	patched = LOAD(resident->leaving) || patch_batch(NULL, 0);
	STORE(resident->updating, false);
	report_code((struct gp_own_code){ (uintptr_t)__ehdr_start, etext - __ehdr_start });
	if (!patched)
		ask_injector();
}

/* The list that the loader keeps for debuggers; or NULL. A program may have its own copy of
 * _r_debug. */
static const struct r_debug *find_loader(void)
{
	uint64_t found = 0;

	EACH_MODULE(module)
	{
		const struct gp_patch_set *set = first_set(module);

		if (set && set->facts.debug_entry &&
		    *(const uint64_t *)as_pointer(module->bias + set->facts.debug_entry))
			return *(const struct r_debug *const *)as_pointer(module->bias +
									  set->facts.debug_entry);
		if (set && set->facts.loader_list && !found)
			found = module->bias + set->facts.loader_list;
	}
	return as_pointer(found);
}

static const struct r_debug *next_namespace(const struct r_debug *space)
{
	const struct r_debug_extended *extended = (const void *)space;

	return space->r_version >= 2 && extended->r_next ? &extended->r_next->base : NULL;
}

/* The loader itself is in every namespace, and an object may have several modules. */
static bool mark_listed(uint64_t bias)
{
	bool known = bias && bias == resident->start.vdso;

	EACH_MODULE(module)
	if (module->used && module->bias == bias)
		known = module->listed = true;
	return known;
}

/* The injector also patches files that a program has mapped by itself, which no loader lists. */
static bool is_still_patched(const struct gp_module *module)
{
	const struct gp_patch_set *set = in_control(module->applied);
	const struct gp_patch *patch, *end;
	struct gp_patch linked;
	uint8_t found[GP_PATCH_BYTES];

	if (!module->applied)
		return false;
	patch = in_control(set->patches);
	for (end = patch + set->n_patches; patch < end && is_left_out_patch(module, patch);)
		patch++;
	if (patch == end)
		return false;
	linked = gp_link_patch(patch, module);
	return read_safely(found, module->bias + linked.address, linked.length) == linked.length &&
	       code_is((uintptr_t)found, linked.after, linked.length);
}

static void forget(struct gp_module *module)
{
	const struct gp_patch_set *set = first_set(module);

	STORE(module->patch_set, 0);
	if (module->trampolines)
		unmap_memory(as_pointer(module->trampolines), set->reserved_bytes);
	if (module->originals.bytes)
		unmap_memory(as_pointer(module->originals.start), module->originals.bytes);
	*module = (struct gp_module){ 0 };
}

static bool update(const struct r_debug *loader)
{
	struct gp_module *batch[GP_BATCH];
	unsigned count = 0;
	bool patched = true;

	EACH_MODULE(module)
	module->listed = false;
	for (const struct r_debug *space = loader; space; space = next_namespace(space)) {
		for (const struct link_map *map = space->r_map; map; map = map->l_next) {
			if (mark_listed(map->l_addr) || !(batch[count] = add_module(map->l_addr)) ||
			    ++count < GP_BATCH)
				continue;
			patched &= patch_batch(batch, count);
			count = 0;
		}
	}
	if (count)
		patched &= patch_batch(batch, count);
	EACH_MODULE(module)
	if (module->used && !module->listed && is_still_patched(module))
		mark_listed(module->bias);
	EACH_MODULE(module)
	if (module->used && !module->listed)
		forget(module);
	return patched;
}

static void update_from(const struct r_debug *loader)
{
	/* Until the loader's first update, the program has had no chance to filter system calls. */
	bool is_starting = resident->start.at_exec && !has_updated && loader->r_ldbase;
	struct chore chore = chore_begin(is_starting && control->n_events > 1);
	bool patched;

	STORE(resident->updating, true);
	patched = LOAD(resident->leaving) || update(loader);
	has_updated = true;
	readable_forget_all();
	soft_invalidate(NULL);
	STORE(resident->updating, false);
	if (!patched)
		ask_injector();
	chore_end(&chore);
}

void modules_update(void *unused)
{
	const struct r_debug *loader = find_loader();

	if (!loader || !loader->r_map)
		return;
	for (const struct r_debug *space = loader; space; space = next_namespace(space))
		if (space->r_state != RT_CONSISTENT)
			return;
	update_from(loader);
}

void modules_update_early(void *unused)
{
	const struct r_debug *loader =
		resident->start.at_exec && !has_updated ? find_loader() : NULL;

	if (loader && loader->r_map && loader->r_map->l_next)
		update_from(loader);
}

void modules_stop(void)
{
	EACH_MODULE(module)
	forget(module);
}

uint64_t modules_name_address(uint64_t address)
{

	EACH_MODULE(module)
	{
		const struct gp_patch_set *set = first_set(module);
		uint64_t in_file = address - module->bias;

		if (set && in_file >= set->text_start && in_file <= set->text_end)
			return (uint64_t)set->object << GP_CALLER_OBJECT_SHIFT | in_file;
	}
	return address;
}
