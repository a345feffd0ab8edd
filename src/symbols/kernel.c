#include "symbols/kernel.h"

#include "arch/instruction.h"
#include "base/array.h"
#include "base/cursor.h"
#include "linux/kallsyms.h"
#include "symbols/objects.h"
#include "symbols/symtab.h"

#include <errno.h>
#include <sys/utsname.h>
#include <unistd.h>

enum {
	LARGEST_KALLSYMS = 256 << 20,
	LARGEST_READ = 1 << 20
};

struct kernel {
	char *text; /* of kallsyms, which the names point into */
	bool is_running, code_sought;
	int core_fd;
	Elf *core;
	struct gp_object *vmlinux;
	uint64_t slide;	  /* from vmlinux's addresses to those at run time */
	GHashTable *read; /* "address size" -> bytes of the core */
};

static void clear_kernel(void *state)
{
	struct kernel *kernel = state;

	g_clear_pointer(&kernel->vmlinux, gp_object_free);
	elf_end(kernel->core);
	if (kernel->code_sought && kernel->core_fd >= 0)
		close(kernel->core_fd);
	g_clear_pointer(&kernel->read, g_hash_table_unref);
	g_free(kernel->text);
}

static struct kernel *kernel_of(struct gp_object *object)
{
	static const struct gp_state_type type = { sizeof(struct kernel), NULL, clear_kernel };

	return gp_object_state(object, &type);
}

bool gp_object_is_kernel(struct gp_object *object)
{
	return kernel_of(object)->read;
}

/* A symbol's version holds its module. */
static void add_line(char *line, GArray *functions, GArray *variables)
{
	struct gp_kallsym found;

	if (!gp_kallsyms_parse(line, &found) || !found.address)
		return;

	char type = g_ascii_tolower(found.type);
	struct gp_symbol symbol = {
		.name = found.name,
		.version = found.module,
		.address = found.address,
		.type = STT_FUNC,
		.binding = type == found.type ? STB_LOCAL : STB_GLOBAL,
	};

	if (type == 'w')
		symbol.binding = STB_WEAK;
	if (type == 't' || type == 'w')
		g_array_append_val(functions, symbol);
	else if (type != 'a')
		g_array_append_val(variables, symbol);
}

/* kallsyms has no sizes: a symbol reaches to the next, or at the end of a module to its page's. */
static void guess_sizes(GArray *symbols)
{
	const struct gp_symbol *next = NULL;

	gp_sort_by_address(symbols);
	for (size_t i = symbols->len; i--;) {
		struct gp_symbol *symbol = &g_array_index(symbols, struct gp_symbol, i);

		if (i + 1 < symbols->len && symbol[1].address != symbol->address)
			next = &symbol[1];
		symbol->size = next ? next->address - symbol->address : UINT64_MAX;
		if (!next || g_strcmp0(next->version, symbol->version) ||
		    symbol->size > LARGEST_READ)
			symbol->size = MIN(symbol->size, 8192 - symbol->address % 4096);
	}
}

static GBytes *running_build_id(void)
{
	size_t size = 0;
	g_autofree char *notes =
		gp_read_file(gp_open_as(0, "/sys/kernel/notes"), LARGEST_READ, &size);
	struct gp_cursor cursor = gp_cursor(notes, size, false);

	while (gp_cursor_left(&cursor)) {
		uint64_t name_size = gp_cursor_u32(&cursor), id_size = gp_cursor_u32(&cursor);
		uint32_t type = gp_cursor_u32(&cursor);
		const char *name = gp_cursor_take(&cursor, (name_size + 3) & ~3ULL);
		const void *id = gp_cursor_take(&cursor, (id_size + 3) & ~3ULL);

		if (name && id && type == NT_GNU_BUILD_ID && name_size == 4 &&
		    !memcmp(name, "GNU", 4))
			return g_bytes_new(id, id_size);
	}
	return NULL;
}

const char *gp_kernel_module_at(struct gp_object *kernel, uint64_t address)
{
	const GArray *symbols = gp_object_symbols(kernel);
	size_t after = gp_symbols_from(symbols, address + 1);

	return after ? g_array_index(symbols, struct gp_symbol, after - 1).version : NULL;
}

static uint64_t start_of_text(struct gp_object *object)
{
	GP_EACH(const struct gp_symbol, symbol, gp_object_symbols(object))
		if (g_str_equal(symbol->name, "_stext"))
			return symbol->address;
	return 0;
}

static bool try_vmlinux(struct gp_object *object, int fd, const char *path)
{
	struct gp_object *vmlinux = NULL;
	g_autoptr(gp_error) error = fd < 0 ? NULL : gp_object_new(fd, 0, path, NULL, &vmlinux);

	if (vmlinux && gp_object_id(vmlinux) &&
	    g_bytes_equal(gp_object_id(vmlinux), gp_object_id(object)) && start_of_text(vmlinux)) {
		kernel_of(object)->vmlinux = vmlinux;
		kernel_of(object)->slide = start_of_text(object) - start_of_text(vmlinux);
		return true;
	}
	g_clear_pointer(&vmlinux, gp_object_free);
	return false;
}

static void seek_code(struct gp_object *object)
{
	static const char *const places[][2] = {
		{ "/usr/lib/debug/boot/vmlinux-", "" },
		{ "/usr/lib/debug/lib/modules/", "/vmlinux" },
		{ "/boot/vmlinux-", "" },
		{ "/lib/modules/", "/build/vmlinux" },
	};
	struct kernel *kernel = kernel_of(object);
	struct utsname system;

	if (kernel->code_sought || !kernel->is_running)
		return;
	kernel->code_sought = true;
	kernel->core_fd = gp_open_as(0, "/proc/kcore");
	elf_version(EV_CURRENT);
	if (kernel->core_fd >= 0)
		kernel->core = elf_begin(kernel->core_fd, ELF_C_READ, NULL);
	uname(&system);
	for (size_t i = 0; gp_object_id(object) && i < G_N_ELEMENTS(places); i++) {
		g_autofree char *path =
			g_strconcat(places[i][0], system.release, places[i][1], NULL);

		if (try_vmlinux(object, gp_open_as(0, path), path))
			return;
	}
}

struct gp_object *gp_kernel_vmlinux(struct gp_object *object, uint64_t *slide)
{
	seek_code(object);
	*slide = kernel_of(object)->slide;
	return kernel_of(object)->vmlinux;
}

static const uint8_t *read_core(struct kernel *kernel, uint64_t address, uint64_t size)
{
	g_autofree char *key = g_strdup_printf("%jx %jx", (uintmax_t)address, (uintmax_t)size);
	uint8_t *bytes = g_hash_table_lookup(kernel->read, key);
	GElf_Phdr segment;

	for (int i = 0; !bytes && size <= LARGEST_READ && gelf_getphdr(kernel->core, i, &segment);
	     i++) {
		if (segment.p_type != PT_LOAD || address - segment.p_vaddr >= segment.p_filesz)
			continue;
		bytes = g_malloc(size + 1);
		if (pread(kernel->core_fd, bytes, size,
			  (off_t)(segment.p_offset + (address - segment.p_vaddr))) == (ssize_t)size)
			g_hash_table_insert(kernel->read, g_steal_pointer(&key), bytes);
		else
			g_clear_pointer(&bytes, g_free);
	}
	return bytes;
}

/* The core comes first: the kernel patches its own code as it boots. */
static const uint8_t *kernel_bytes(struct gp_object *object, uint64_t address, uint64_t size)
{
	struct kernel *kernel = kernel_of(object);
	const uint8_t *bytes;

	seek_code(object);
	bytes = read_core(kernel, address, size);
	if (!bytes && kernel->vmlinux)
		bytes = gp_object_bytes(kernel->vmlinux, address - kernel->slide, size);
	return bytes;
}

struct gp_error *gp_kernel_new(const char *kallsyms, struct gp_object **out)
{
	const char *path = kallsyms ? kallsyms : GP_KALLSYMS_PATH;
	g_autofree char *text = gp_read_file(gp_open_as(0, path), LARGEST_KALLSYMS, NULL);
	g_autoptr(GArray) functions = g_array_new(FALSE, FALSE, sizeof(struct gp_symbol));
	g_autoptr(GArray) variables = g_array_new(FALSE, FALSE, sizeof(struct gp_symbol));
	struct gp_fileless source = { .bytes = kernel_bytes };

	if (!text)
		return gp_error_errno(errno, NULL, "cannot read %s", path);
	for (char *rest = text; rest;)
		add_line(strsep(&rest, "\n"), functions, variables);
	if (!functions->len)
		return gp_error_new(GP_ERROR_PERMISSION,
				    "run as root, or lower kernel.kptr_restrict",
				    "%s shows no addresses", path);
	guess_sizes(functions);
	guess_sizes(variables);
	if (!kallsyms) {
		source.isa = GP_NATIVE_ISA;
		source.build_id = running_build_id();
	}
	*out = gp_object_new_fileless("[kernel.kallsyms]", &source);
	gp_object_set_symbols(*out, g_steal_pointer(&functions), g_steal_pointer(&variables));
	*kernel_of(*out) = (struct kernel){
		.text = g_steal_pointer(&text),
		.is_running = !kallsyms,
		.read = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
	};
	return NULL;
}
