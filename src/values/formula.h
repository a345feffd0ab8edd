/* How to work out one word from the target's registers and memory: a tree of a program's steps. */
#pragma once

#include "base/error.h"
#include "gate/program.h"

/* Formulas never change, so they share their parts. Each is freed with its `pool`. */
struct gp_formula {
	struct gp_step step;
	const struct gp_formula *left, *right;
	GPtrArray *pool;
};

GPtrArray *gp_formula_pool_new(void);

/* A step that pushes a word. */
const struct gp_formula *gp_formula_leaf(GPtrArray *pool, enum gp_step_op op, unsigned reg,
					 uint64_t number);
const struct gp_formula *gp_formula_constant(GPtrArray *pool, uint64_t number);
/* Any other step. `right` is NULL for one that takes one word. */
const struct gp_formula *gp_formula_of(struct gp_step step, const struct gp_formula *left,
				       const struct gp_formula *right);
/* `left` with a constant on the right. */
const struct gp_formula *gp_formula_with(enum gp_step_op op, const struct gp_formula *left,
					 uint64_t number);
const struct gp_formula *gp_formula_subtract(const struct gp_formula *left,
					     const struct gp_formula *right);
/* 1 or 0. */
const struct gp_formula *gp_formula_equals(const struct gp_formula *word, uint64_t number);
/* `word`, which is unreadable where `condition` is 0. A NULL condition always holds. */
const struct gp_formula *gp_formula_require(const struct gp_formula *word,
					    const struct gp_formula *condition);
const struct gp_formula *gp_formula_load(const struct gp_formula *address, unsigned size,
					 bool is_signed);
/* `count` bits of a word, from bit `first`, extended to a word again. */
const struct gp_formula *gp_formula_bits(const struct gp_formula *word, unsigned first,
					 unsigned count, bool is_signed);

/* Appends its steps. After an error, the program is as it was. */
struct gp_error *gp_formula_emit(const struct gp_formula *formula,
				 struct gp_value_program *program);
