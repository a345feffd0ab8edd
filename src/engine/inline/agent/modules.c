/*
 * Patching the objects that the loader maps.
 *
 * No thread can be running what is patched. At the start there is only one; later the loader tells
 * of a library, with its lock held, before it has run a constructor or returned from dlopen().
 */
#include "thread.h"

#include <link.h>
#include <sys/mman.h>

#define MOST_MODULES 4096
#define REACH 0x7fff0000UL /* of a 32-bit displacement */
#define LOWEST_ADDRESS 0x100000UL
#define MOST_TRIES 256

struct module {
	const struct link_map *map; /* NULL: a free place */
	uint64_t bias;
	const struct gp_patch_set *image;
	const struct gp_patch_set *applied; /* the last of its sets */
	void *trampolines;
	bool present;
};

static const struct r_debug *loader;
static struct module modules[MOST_MODULES];
static unsigned n_modules;

static bool in_reach(uint64_t address, size_t size, uint64_t start, uint64_t end)
{
	return (address + size > end ? address + size : end) - (address < start ? address : start) <
	       REACH;
}

static void *map_at(uint64_t address, size_t size, uint64_t start, uint64_t end)
{
	void *memory =
		map_memory(address, size, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED_NOREPLACE : 0), -1);

	if (!memory || in_reach((uintptr_t)memory, size, start, end))
		return memory;
	SYSCALL(munmap, (long)memory, (long)size);
	return NULL;
}

/* Above a program is its heap, so there the search starts as far away as it can. */
static void *map_near(uint64_t start, uint64_t end, size_t size)
{
	void *memory = map_at(0, size, start, end);
	uint64_t step = (size + 2 * PAGE) & -PAGE;

	for (unsigned i = 1; !memory && i < MOST_TRIES; i++) {
		uint64_t distance = (uint64_t)i * i * step;

		if (start < LOWEST_ADDRESS + distance || distance > REACH)
			break;
		memory = map_at((start & -PAGE) - distance, size, start, end);
	}
	for (unsigned i = 1; !memory && i < MOST_TRIES; i++)
		memory = map_at(((start + REACH) & -PAGE) - step - i * (REACH / MOST_TRIES & -PAGE),
				size, start, end);
	return memory;
}

static void shift(void *field, uint64_t distance)
{
	uint32_t value;

	__builtin_memcpy(&value, field, sizeof(value));
	value += distance;
	__builtin_memcpy(field, &value, sizeof(value));
}

/* A debugger's breakpoint, or a program that writes its own code, shows here. */
static bool is_untouched(const struct module *module, const struct gp_patch_set *set)
{
	const struct gp_patch *patches = in_control(set->patches);

	for (unsigned i = 0; i < set->n_patches; i++) {
		const uint8_t *code = as_pointer(module->bias + patches[i].address);

		for (unsigned byte = 0; byte < patches[i].length && !patches[i].replaces; byte++)
			if (code[byte] != patches[i].before[byte])
				return false;
	}
	return true;
}

static bool build_trampolines(struct module *module, const struct gp_patch_set *set)
{
	static void (*const entries[GP_ENTRIES])(void) = {
		[GP_ENTRY_GENERAL] = enter_general,
		[GP_ENTRY_OPEN] = enter_open,
		[GP_ENTRY_CLOSE] = enter_close,
	};
	const uint32_t *fixups = in_control(set->fixups);
	char *code = module->trampolines;

	if (code &&
	    SYSCALL(mprotect, (long)code, set->reserved_bytes, PROT_READ | PROT_WRITE | PROT_EXEC))
		return false;
	if (!code)
		code = map_near(module->bias + set->start, module->bias + set->end,
				set->reserved_bytes);
	if (!code)
		return false;
	module->trampolines = code;
	memcpy(code + set->code_offset, in_control(set->code), set->code_bytes);
	memcpy(code, entries, sizeof(entries));
	for (unsigned i = 0; i < set->n_fixups; i++)
		shift(code + fixups[i], module->bias - (uintptr_t)code);
	return !SYSCALL(mprotect, (long)code, set->reserved_bytes, PROT_READ | PROT_EXEC);
}

/* The code never loses PROT_EXEC: a policy that refuses the first change would refuse it back. */
static bool protect(const struct module *module, int also)
{
	const struct gp_patch_set *image = module->image;

	for (unsigned i = 0; i < image->n_segments; i++)
		if (SYSCALL(mprotect, (long)(module->bias + image->segments[i].start),
			    (long)image->segments[i].bytes, image->segments[i].protection | also))
			return false;
	return true;
}

static bool patch(struct module *module, const struct gp_patch_set *set)
{
	const struct gp_patch *patches = in_control(set->patches);
	bool writable;

	if (!is_untouched(module, set) || !build_trampolines(module, set))
		return false;
	writable = protect(module, PROT_WRITE);
	for (unsigned i = 0; writable && i < set->n_patches; i++) {
		struct gp_patch placed = patches[i];

		if (placed.field != GP_NO_FIELD)
			shift(placed.after + placed.field,
			      (uintptr_t)module->trampolines - module->bias);
		memcpy(as_pointer(module->bias + placed.address), placed.after, placed.length);
	}
	protect(module, 0);
	return writable;
}

/* So that record can tell which samples fell in probes. */
static void report_code(const void *start, size_t size)
{
	struct gp_request *request =
		control->delivers_all_outcomes ? request_new(GP_TELL_OWN_CODE) : NULL;
	struct gp_reply reply;

	if (!request)
		return;
	request->biases[0] = (uintptr_t)start;
	request->count = size;
	request_send(request, &reply);
}

static bool catch_up(struct module *module)
{
	const struct gp_patch_set *set = module->image;
	bool had_trampolines = module->trampolines;

	while (set && (!module->applied || LOAD(module->applied->next))) {
		if (module->applied)
			set = in_control(module->applied->next);
		if (set->n_patches && !patch(module, set))
			return false;
		module->applied = set;
	}
	if (module->trampolines && !had_trampolines)
		report_code(module->trampolines, module->image->reserved_bytes);
	return true;
}

bool modules_catch_up(void)
{
	static uint32_t busy;
	bool done = true;

	for (unsigned tries = 0; !SWAP_IF(busy, 0, 1); tries++) {
		if (tries == MOST_TRIES)
			return false;
		doze(&busy, 1);
	}
	for (unsigned i = 0; i < LOAD(n_modules); i++)
		done &= !modules[i].applied || catch_up(&modules[i]);
	STORE(busy, 0);
	return done;
}

static void patch_batch(struct module **batch, unsigned count)
{
	struct gp_request *request = request_new(GP_ASK_IMAGES);
	struct gp_reply reply;

	if (!request)
		return;
	request->count = count;
	for (unsigned i = 0; i < count; i++)
		request->biases[i] = batch[i]->bias;
	if (!request_send(request, &reply))
		return;
	for (unsigned i = 0; i < count; i++) {
		if (!reply.images[i])
			continue;
		STORE(batch[i]->image, in_control(reply.images[i]));
		if (!catch_up(batch[i]))
			report_trouble(GP_TROUBLE_PATCH);
	}
}

/* The loader itself is in every namespace, under several maps. */
static struct module *module_at(uint64_t bias)
{
	for (unsigned i = 0; i < n_modules; i++)
		if (modules[i].map && modules[i].bias == bias)
			return &modules[i];
	return NULL;
}

static struct module *add_module(const struct link_map *map)
{
	unsigned i = 0;

	while (i < n_modules && modules[i].map)
		i++;
	if (i == MOST_MODULES) {
		report_trouble(GP_TROUBLE_PATCH);
		return NULL;
	}
	modules[i] = (struct module){ .map = map, .bias = map->l_addr, .present = true };
	if (i == n_modules)
		STORE(n_modules, i + 1);
	return &modules[i];
}

static bool has_file(const struct link_map *map)
{
	return map->l_addr != (uintptr_t)__ehdr_start && !text_after(map->l_name, "linux-vdso.so.");
}

static const struct r_debug *next_namespace(const struct r_debug *space)
{
	const struct r_debug_extended *extended = (const void *)space;

	return loader->r_version >= 2 && extended->r_next ? &extended->r_next->base : NULL;
}

static void forget_absent(void)
{
	for (struct module *module = modules; module < modules + n_modules; module++) {
		if (module->map && !module->present) {
			if (module->trampolines)
				SYSCALL(munmap, (long)module->trampolines,
					module->image->reserved_bytes);
			*module = (struct module){ 0 };
		}
		module->present = false;
	}
}

static void update(void)
{
	struct module *batch[GP_BATCH];
	unsigned count = 0;

	for (const struct r_debug *space = loader; space; space = next_namespace(space)) {
		for (const struct link_map *map = space->r_map; map; map = map->l_next) {
			struct module *module = module_at(map->l_addr);

			if (module)
				module->present = true;
			else if (has_file(map) && (batch[count] = add_module(map)) &&
				 ++count == GP_BATCH) {
				patch_batch(batch, count);
				count = 0;
			}
		}
	}
	if (count)
		patch_batch(batch, count);
	forget_absent();
}

void modules_update(void *unused)
{
	struct chore chore;

	for (const struct r_debug *space = loader; space; space = next_namespace(space))
		if (space->r_state != RT_CONSISTENT)
			return;
	chore = chore_begin(false);
	update();
	chore_end(&chore);
}

void modules_start(const struct r_debug *debug)
{
	loader = debug;
	update();
	report_code(__ehdr_start, etext - __ehdr_start);
}

uint64_t modules_name_address(uint64_t address)
{
	for (unsigned i = 0; i < LOAD(n_modules); i++) {
		const struct gp_patch_set *image = LOAD(modules[i].image);
		uint64_t in_file = address - modules[i].bias;

		if (image && in_file >= image->text_start && in_file <= image->text_end)
			return (uint64_t)image->object << GP_CALLER_OBJECT_SHIFT | in_file;
	}
	return address;
}
