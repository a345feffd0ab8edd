/* The inside of an object, shared by the files of this folder alone. */
#pragma once

#include "base/array.h"
#include "locate/body.h"
#include "symbols/names.h"

#include <gelf.h>
#include <sys/stat.h>

#define GP_COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* Among sorted items that each start with their address: the first that is not below `address`. */
static inline size_t gp_first_from(const void *items, size_t count, size_t item_size,
				   uint64_t address)
{
	size_t low = 0;

	while (low < count) {
		size_t middle = low + (count - low) / 2;

		if (*(const uint64_t *)((const char *)items + middle * item_size) < address)
			low = middle + 1;
		else
			count = middle;
	}
	return low;
}

static inline GArray *gp_addresses_new(void)
{
	return g_array_new(FALSE, FALSE, sizeof(uint64_t));
}

static inline void gp_addresses_add(GArray *addresses, uint64_t address)
{
	g_array_append_val(addresses, address);
}

struct gp_segment {
	uint64_t address, offset, size; /* of the part that is in the file */
	bool executable;
};

struct gp_symbol {
	uint64_t address, size;
	const char *name;    /* with no version */
	const char *version; /* or NULL */
	uint8_t type;	     /* STT_ */
	uint8_t binding;     /* STB_ */
};

/* Names by their last word, made once an object has been searched often. */
struct gp_word_index {
	unsigned searches;
	GHashTable *places; /* a word -> a GArray of uint64_t */
};

struct gp_object {
	char *path;
	char *real_path;  /* with no symbolic links, in the target's root */
	GPtrArray *names; /* every path that it was opened by */
	pid_t pid;	  /* in whose root its debug files are looked for */
	int fd;
	struct stat status;
	Elf *elf;
	GElf_Ehdr header;
	const struct gp_isa *isa;
	GArray *segments; /* struct gp_segment */
	GStringChunk *strings;
	GBytes *build_id;
	GPtrArray *needed; /* the names of libraries */
	const char *interpreter, *soname, *rpath, *runpath;
	bool is_program, is_go;

	/* The file's bytes, read piece by piece: a mapping would kill us if the file shrank. */
	uint8_t *image;
	uint8_t *pieces_read;

	/* The rest is filled when first needed. */
	struct gp_debug *debug;
	struct gp_kernel *kernel;
	GArray *symbols;     /* struct gp_symbol: defined functions, by address */
	GArray *variables;   /* struct gp_symbol, by address */
	GArray *functions;   /* struct gp_function */
	GArray *relocations; /* struct gp_relocation */
	bool has_symtab;
	unsigned habits; /* signals.c; 0 until it has looked */
	struct gp_word_index symbol_words, inline_words;
	struct gp_targets *targets;
	GHashTable *summaries; /* struct gp_function -> struct gp_summary */
	struct gp_inlines *inlines;
	struct gp_graph *graph;	 /* the last one made */
	GArray *units;		 /* the ranges of compilation units */
	GHashTable *subprograms; /* for each unit, the ranges of its functions */
};

/* object.c */

/* Takes `fd` over, also on failure. */
struct gp_error *gp_object_new(int fd, const char *path, struct gp_object **out);
struct gp_object *gp_object_new_empty(const char *path);
void gp_object_free(struct gp_object *object);
const char *gp_object_file_name(const struct gp_object *object);
/* Whether `name` is that file name, or short for it: "z" and "libz" for "libz.so.1". */
bool gp_names_file(const char *name, const char *file);
const struct gp_segment *gp_object_segment_at(const struct gp_object *object, uint64_t address);
bool gp_object_is_code(const struct gp_object *object, uint64_t address);
/* The string at a virtual address, or NULL. */
const char *gp_object_string(struct gp_object *object, uint64_t address);
Elf_Scn *gp_elf_section(Elf *elf, const char *name, GElf_Shdr *header);

/* objects.c */

/* Opens a regular file for reading as process `pid` (0: this one) would. -1 with errno set. */
int gp_open_as(pid_t pid, const char *path);
/* A whole file of at most `limit` bytes, with a NUL after it; or NULL. Closes `fd`, unless -1. */
char *gp_read_file(int fd, size_t limit, size_t *size);

/* needed.c */

/* A library in the usual places, by its soname or as gp_object_is_named() takes it. */
struct gp_object *gp_objects_find_library(struct gp_objects *objects, const char *name);

/* debug.c */

void gp_debug_free(struct gp_debug *debug);
/* The separate debug file, and the small one in .gnu_debugdata. Each may be NULL. */
Elf *gp_debug_elf(struct gp_object *object);
Elf *gp_debug_mini_elf(struct gp_object *object);
/* The descriptor of the file with the DWARF, or -1. */
int gp_debug_fd(struct gp_object *object);
/* Whether it is a library whose debug information comes from the distribution. */
bool gp_is_system_library(struct gp_object *object);
/* Asks debuginfod, if DEBUGINFOD_URLS is set, for "debuginfo", "executable" or a source file. */
int gp_debuginfod_open(GBytes *build_id, const char *what);
char *gp_build_id_path(GBytes *build_id, const char *root, const char *suffix);

/* symtab.c */

const GArray *gp_object_symbols(struct gp_object *object);
/* The index of the first of `symbols` that is not below `address`. */
size_t gp_symbols_from(const GArray *symbols, uint64_t address);
void gp_symbols_sort(GArray *symbols);
bool gp_object_imports(struct gp_object *object, const char *name);

/* relocations.c */

struct gp_relocation {
	uint64_t address;
	uint64_t value;	    /* where it will point, if that is in this object; else 0 */
	const char *symbol; /* or NULL */
};

/* By address. */
const GArray *gp_object_relocations(struct gp_object *object);
/* The pointer at an address, as it will be once the object is relocated. */
bool gp_object_pointer(struct gp_object *object, uint64_t address, uint64_t *value);
/* The function that the loader puts into a slot of the GOT, or NULL. */
const char *gp_object_slot_name(struct gp_object *object, uint64_t address);
bool gp_object_in_got(struct gp_object *object, uint64_t address);
/* Appends a struct gp_function for each stub in the PLT. */
void gp_add_stubs(struct gp_object *object, GArray *functions);

/* eh_frame.c */

/* Appends a struct gp_function, with no symbol, for each FDE. */
void gp_add_fdes(struct gp_object *object, GArray *functions);
/* False where the function has a table that cannot be read. */
bool gp_add_landing_pads(struct gp_object *object, const struct gp_function *function,
			 GArray *pads);
/* The CFA at an address, where it is a register and an offset. */
bool gp_object_cfa(struct gp_object *object, uint64_t address, uint8_t *reg, int64_t *offset);

/* go.c */

/* Appends a struct gp_symbol for each function in the runtime's own table. */
bool gp_add_go_symbols(struct gp_object *object, GArray *symbols);
bool gp_is_go_function(struct gp_object *object, const struct gp_function *function);
/* The first instruction that runs once a call: a stack that has grown restarts the function. */
size_t gp_go_entry(const struct gp_isa *isa, const struct gp_body *body);

/* kernel.c */

struct gp_error *gp_kernel_new(const char *kallsyms, struct gp_object **out);
void gp_kernel_free(struct gp_kernel *kernel);
/* The file of the running kernel, whose addresses are lower by `slide`; or NULL. */
struct gp_object *gp_kernel_vmlinux(struct gp_object *object, uint64_t *slide);
const uint8_t *gp_kernel_bytes(struct gp_object *object, uint64_t address, uint64_t size);

/* body.c */

/* Appends the instructions of a function. False where it stopped short of the end. */
bool gp_decode_function(struct gp_object *object, const struct gp_function *function,
			GArray *instructions);
/* The constant addresses (uint64_t) that instructions compute or read at; sorted, each once. */
GArray *gp_references(const struct gp_object *object, const struct gp_instruction *instructions,
		      size_t count);
/* Whether the stack pointer at an address is the one at the function's entry. */
enum gp_answer gp_stack_is_as_entered(struct gp_object *object, uint64_t address);
/* Sorts, and drops repeats. */
void gp_addresses_sort(GArray *addresses);
/* They must be sorted. */
bool gp_addresses_contain(const GArray *addresses, uint64_t address);

static inline bool gp_function_holds(const struct gp_function *function, uint64_t address)
{
	return address - function->address < function->size;
}

/* summary.c */

/* An instruction by which control leaves a function. */
struct gp_exit {
	struct gp_instruction instruction;
	uint64_t target; /* 0: it returns, or jumps through a pointer */
};

/* What other functions' analyses need of a function, without its instructions. */
struct gp_summary {
	GArray *exits;	     /* struct gp_exit */
	GArray *callees;     /* uint64_t, of its direct calls */
	GArray *outer_cases; /* uint64_t: cases in another function, such as its cold part */
	bool whole;
	bool calls;  /* directly or not */
	bool opaque; /* it calls through a pointer, enters the kernel or switches stacks */
	bool loops_to_entry;
	enum {
		GP_UNJUDGED,
		GP_JUDGING,
		GP_HARMLESS,
		GP_HARMFUL
	} verdict;
};

struct gp_summary *gp_summary_of(struct gp_object *object, struct gp_function *function);
/* Whether neither it nor anything it calls can notice a replaced return address. */
bool gp_function_is_harmless(struct gp_object *object, struct gp_function *function);
/* Whether the instruction sets the stack pointer to something other than its own frame's. */
bool gp_switches_stack(const struct gp_isa *isa, const struct gp_instruction *instruction);

/* targets.c */

void gp_targets_free(struct gp_targets *targets);

/* graph.c and inlined.c */

void gp_graph_free(struct gp_graph *graph);
void gp_inlines_free(struct gp_inlines *inlines);
