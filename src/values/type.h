/* The types of the target's data, in one form whether DWARF or BTF describes them. */
#pragma once

#include "symbols/dies.h"

struct btf;

enum gp_data_kind {
	GP_DATA_VOID, /* and whatever else has no value that can be read */
	GP_DATA_INTEGER,
	GP_DATA_BOOL,
	GP_DATA_ENUM,
	GP_DATA_POINTER,
	GP_DATA_REFERENCE,
	GP_DATA_FLOAT,
	GP_DATA_ARRAY,
	GP_DATA_STRUCT, /* or a union or a class */
	GP_DATA_TEXT,	/* what str() gives; of size 0 where only a NUL ends it */
};

struct gp_member {
	const char *name; /* NULL for a base class or an anonymous member */
	struct gp_data_type *type;
	uint64_t bit_offset;
	unsigned bit_size; /* 0 unless it is a bit field */
	/* Of a virtual base: how far before the object's virtual functions its offset is kept. */
	uint64_t table_distance;
};

/* One of the forms of a Rust enum. See variants.c. */
struct gp_variant {
	struct gp_member member;
	bool has_tag;
	uint64_t tag;
};

struct gp_enumerator {
	const char *name;
	uint64_t value;
};

/* Typedefs and qualifiers are gone. Its struct gp_types owns it, and its source its names. */
struct gp_data_type {
	enum gp_data_kind kind;
	const char *name; /* or NULL */
	uint64_t size;	  /* 0 where it is not known */
	bool is_signed;
	GArray *enumerators; /* struct gp_enumerator */

	/* These wait for gp_data_type_expand(), since types refer to most of a program. */
	struct gp_data_type *target; /* what it points to or holds, or a template's first type */
	GArray *members;	     /* struct gp_member; NULL for a type that is only declared */
	GArray *variants;	   /* struct gp_variant; NULL unless it is a Rust enum with data */
	struct gp_member tag;	   /* of those; it has no type where there is only one */
	bool is_passed_by_address; /* a C++ class that cannot be copied bit by bit */
	void (*expand)(struct gp_data_type *type);

	struct gp_types *owner;
	struct gp_object *object;
	Dwarf_Die die;
	const struct btf *btf;
	uint32_t btf_id;
};

struct gp_types *gp_types_new(void);
void gp_types_free(struct gp_types *types);
GP_AUTOPTR(gp_types)

/* Adds a copy of `model`. With an `origin`, gp_types_find() gives it from then on. */
struct gp_data_type *gp_types_add(struct gp_types *types, const void *origin,
				  struct gp_data_type model);
struct gp_data_type *gp_types_find(const struct gp_types *types, const void *origin);

struct gp_data_type *gp_scalar_type(struct gp_types *types, enum gp_data_kind kind, unsigned size,
				    bool is_signed);
struct gp_data_type *gp_pointer_type(struct gp_data_type *target);
struct gp_data_type *gp_dwarf_type(struct gp_types *types, struct gp_object *object, Dwarf_Die die);
/* The DW_AT_type of a variable, a member or a function; void where it has none. */
struct gp_data_type *gp_dwarf_type_of(struct gp_types *types, struct gp_object *object,
				      Dwarf_Die *die);
struct gp_data_type *gp_btf_type(struct gp_types *types, const struct btf *btf, uint32_t id);

/* Returns `type`, with its target and members filled in. */
struct gp_data_type *gp_data_type_expand(struct gp_data_type *type);
bool gp_data_type_is_named(const struct gp_data_type *type, const char *prefix);
/* Whose std::string it is. Clang leaves their members out, so they are known by name. */
enum gp_std_string {
	GP_NO_STD_STRING,
	GP_GNU_STRING,
	GP_LLVM_STRING
};
enum gp_std_string gp_dwarf_std_string(struct gp_data_type *type);

static inline bool gp_data_type_is_integral(const struct gp_data_type *type)
{
	return type->kind >= GP_DATA_INTEGER && type->kind <= GP_DATA_REFERENCE;
}

/* For a message: "an integer", "a struct conn". To free. */
char *gp_data_type_describe(const struct gp_data_type *type);
/* A slot's value as its type prints, to free; or NULL where that is the int64_t in decimal. */
char *gp_data_type_format(const struct gp_data_type *type, uint64_t value);
