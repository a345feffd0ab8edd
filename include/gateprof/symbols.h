/*
 * The code of a target: its objects, their functions, annotated listings, and where points can go.
 *
 * Objects and functions are known by index; adding objects changes no earlier index. Addresses are
 * virtual, as the ELF file has them. Names and paths come from the files: see gp_printable().
 * The caller sets `size` in each struct that it passes. A handle is for one thread at a time.
 */
#ifndef GATEPROF_SYMBOLS_H
#define GATEPROF_SYMBOLS_H

#include <gateprof/base.h>

struct gp_symbols;

GP_API struct gp_symbols *gp_symbols_new(void);
GP_API void gp_symbols_free(struct gp_symbols *symbols);

/* A program (by path, or on PATH) and the libraries that it would load. Nothing is run. */
GP_API struct gp_error *gp_symbols_add_command(struct gp_symbols *symbols, const char *program);
/*
 * The same for a NULL-terminated command line and every program among its arguments, as in
 * `taskset -c 0 ./app`: the objects in which a run looks for its points.
 */
GP_API struct gp_error *gp_symbols_add_command_line(struct gp_symbols *symbols,
						    const char *const *words);
/* What a process has mapped by now. Call it again to see more. */
GP_API struct gp_error *gp_symbols_add_process(struct gp_symbols *symbols, int pid);
/* One file: a path, a program on PATH, or a system library ("libc", "libz.so.1"). */
GP_API struct gp_error *gp_symbols_add_file(struct gp_symbols *symbols, const char *name,
					    size_t *object);
/* The running kernel and its modules, as one object with the path "[kernel.kallsyms]". */
GP_API struct gp_error *gp_symbols_add_kernel(struct gp_symbols *symbols, size_t *object);

GP_API size_t gp_symbols_objects(const struct gp_symbols *symbols);
GP_API const char *gp_symbols_object_path(const struct gp_symbols *symbols, size_t object);

struct gp_function_info {
	size_t size;
	const char *name;   /* demangled; NULL for a function that was stripped of it */
	const char *symbol; /* likewise NULL */
	uint64_t address, length;
	bool is_entry; /* false for a cold part and a PLT stub, which no gate can name */
};

/* Functions are in order of address. */
GP_API size_t gp_symbols_functions(struct gp_symbols *symbols, size_t object);
GP_API void gp_symbols_function(struct gp_symbols *symbols, size_t object, size_t function,
				struct gp_function_info *info);
GP_API bool gp_symbols_function_at(struct gp_symbols *symbols, size_t object, uint64_t address,
				   size_t *function);
/* By symbol, by gp_function_info's name, or as a point names it. "NAME@plt" finds NAME. */
GP_API bool gp_symbols_function_named(struct gp_symbols *symbols, size_t object, const char *name,
				      size_t *function);

/*
 * Why `point`, spelt as on the command line, cannot be probed in these objects; or NULL. With
 * `span` it is judged as for --in. `note`, unless NULL, gets a warning to free(), or NULL.
 */
GP_API struct gp_error *gp_symbols_check_point(struct gp_symbols *symbols, const char *point,
					       bool span, char **note);

struct gp_point_info {
	size_t size;
	const char *point; /* as it would be typed */
	const char *kind;  /* "function", "ifunc", "inlined", "usdt" or "marker" */
	uint64_t address;  /* of the first copy or site */
	size_t copies;
};

/* Calls `each` for the object's points that match `glob` (NULL: all), by kind and then name. */
GP_API void gp_symbols_list_points(struct gp_symbols *symbols, size_t object, const char *glob,
				   void (*each)(void *context, const struct gp_point_info *point),
				   void *context);

/*
 * Calls `each` with the names that a value can have at a point of the object: the fields of the
 * value `whole`, or with NULL the variables and enumerators. A name may come more than once.
 */
GP_API void gp_symbols_list_values(struct gp_symbols *symbols, size_t object, const char *point,
				   const char *whole, void (*each)(void *context, const char *name),
				   void *context);

/* One function, disassembled. It must be freed before `symbols` is. */
struct gp_listing;

struct gp_listing_row {
	size_t size;
	uint64_t address;
	unsigned length;
	const char *text;	 /* the instruction */
	const char *file;	 /* innermost, with its directory; NULL without debug information */
	unsigned line;		 /* 0 if unknown */
	const char *inlined;	 /* the innermost function that was inlined here, or NULL */
	unsigned outer_line;	 /* the line of the listed function itself that led here */
	bool is_jump, is_call;	 /* direct or not */
	uint64_t target;	 /* of a direct jump or call, else 0 */
	const char *target_name; /* the function there, if it is another; or NULL */
	const char *point;	 /* this instruction, spelt as a point */
	const char *refusal;	 /* why it cannot be probed, or NULL */
};

GP_API struct gp_error *gp_listing_open(struct gp_symbols *symbols, size_t object, size_t function,
					struct gp_listing **out);
GP_API void gp_listing_free(struct gp_listing *listing);
GP_API size_t gp_listing_rows(const struct gp_listing *listing);
GP_API void gp_listing_row(const struct gp_listing *listing, size_t index,
			   struct gp_listing_row *row);
/* The file that the function is written in, as its debug information names it; or NULL. */
GP_API const char *gp_listing_file(const struct gp_listing *listing);
/* The text of a row's `file`, to free(). The error says how to get it. `file` may be NULL. */
GP_API struct gp_error *gp_listing_source(const struct gp_listing *listing, const char *file,
					  char **text);

/* A file that is being fetched from a debuginfod server. */
struct gp_download {
	enum {
		GP_DOWNLOAD_RUNNING,
		GP_DOWNLOAD_DONE,
		GP_DOWNLOAD_ABSENT,    /* no server has it */
		GP_DOWNLOAD_TIMED_OUT, /* the servers are not asked again */
		GP_DOWNLOAD_FAILED,
	} state;
	const char *name;	     /* of the program, library or source file */
	uint64_t bytes, total_bytes; /* the total is 0 while it is not known */
};

typedef void gp_download_watcher(const struct gp_download *download);
/*
 * Sets the process's one watcher, or NULL. The thread that waits for a download calls it at least
 * once a second, and a last time with the outcome.
 */
GP_API void gp_watch_downloads(gp_download_watcher *watch);

#endif
