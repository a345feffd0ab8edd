/* What a sample's kernel stack says about it: its context, and whether it fell in a probe. */
#pragma once

#include "spec/spec.h"

/* Reads every kernel symbol, which takes a tenth of a second. */
struct gp_kernel_text *gp_kernel_text_new(void);
void gp_kernel_text_free(struct gp_kernel_text *text);

struct gp_kernel_place {
	enum gp_context context; /* GP_CONTEXTS: not known */
	bool in_probe;		 /* in a probe's trap or program, or in an interrupt of those */
	bool in_breakpoint;	 /* and that trap is a breakpoint's, not a single step's */
	bool in_own_softirq; /* one that the thread itself raised, as a packet on loopback does */
};

/* `frames` are the kernel's part of a call chain, innermost first. */
struct gp_kernel_place gp_kernel_text_place(const struct gp_kernel_text *text,
					    const uint64_t *frames, size_t count);
