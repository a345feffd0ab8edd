/* The maps. The loader sets their sizes. User space reads results through mmap, never by a call. */
#pragma once

#include "kernel.h"
#include "shared.h"

const volatile struct config config;
struct board board;

#ifdef PLAIN
#define INITIALISER(field, value) .field = (value),
static const struct config shape = { PLAIN_SHAPE(INITIALISER) };
#else
#define shape config
#endif

#define ARRAY(name, value_type)                                                                    \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_ARRAY);                                                  \
		__uint(map_flags, BPF_F_MMAPABLE);                                                 \
		__uint(max_entries, 1);                                                            \
		__type(key, __u32);                                                                \
		__type(value, value_type);                                                         \
	} name SEC(".maps")

#define HASH(name, key_type, value_type)                                                           \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_HASH);                                                   \
		__uint(max_entries, 1);                                                            \
		__type(key, key_type);                                                             \
		__type(value, value_type);                                                         \
	} name SEC(".maps")

#define RING(name)                                                                                 \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_RINGBUF);                                                \
		__uint(max_entries, 1 << 18);                                                      \
	} name SEC(".maps")

struct vector {
	struct amount vectors[MAX_WIDTH];
};

ARRAY(gates, struct gate);
ARRAY(rules, struct gp_rules);
ARRAY(sites, struct site);
ARRAY(actions, struct action);
ARRAY(operands, struct gp_operands);
ARRAY(value_steps, struct gp_step);
ARRAY(cpus, struct cpu);
ARRAY(cpu_list, __u32);
ARRAY(cells, struct cell);
ARRAY(spills, struct cell); /* by row and column: where totals go when `cells` is full */
ARRAY(calibration, struct calibration_hit);

/* Zeroes, from which new entries are made. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, 1);
} blank SEC(".maps");

HASH(targets, __u32, struct target); /* by pid, or with config.by_tid by tid */
HASH(threads, __u32, struct thread);
HASH(spans, struct span_key, struct span);
HASH(coroutines, struct coroutine_key, struct span_key);
HASH(kept, struct span_key, struct gp_captured);
HASH(texts, __u64, struct gp_string); /* those of --by, by their hashes */
HASH(pools, struct pool_key, struct pool);
HASH(rows, struct row_key, __u32);
HASH(resumes, struct resume_key, __u32);
HASH(probed_code, __u32, struct probed_code); /* by pid */
HASH(watches, __u64, __u32);		      /* a variable's address to its site */

RING(messages);
RING(requests);

struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} counters SEC(".maps"); /* at column * config.cpus + cpu */

#define element(map, index)                                                                        \
	({                                                                                         \
		__u32 index_ = (index);                                                            \
		bpf_map_lookup_elem(&(map), &index_);                                              \
	})

/* In assembly, since older verifiers keep a product's bounds only if the constant comes second. */
INLINE __u64 start_of_context(__u64 context)
{
	if (__builtin_constant_p(context) && context == 0)
		return 0;
	if (__builtin_constant_p(shape.n_contexts) && shape.n_contexts == 1)
		return 0;
	asm("%0 *= %1" : "+r"(context) : "r"((__u64)shape.columns));
	return context;
}

/* The Nth of a structure's vectors. */
#define VECTOR(owner, n) ((struct vector *)&(owner)->vectors[(n)*shape.width])
#define AT(vector, context, column) ((vector)->vectors[start_of_context(context) + (column)])
#define HAS(mask, bit) (((mask) >> (bit)) & 1)

#define EACH_COLUMN(column) for (__u64(column) = 0; (column) < shape.columns; (column)++)
#define EACH_IRQ_CONTEXT(context)                                                                  \
	for (__u64(context) = 1; (context) < shape.n_contexts; (context)++)

/* Finds an entry, or makes one of zeroes. NULL where the map is full. */
INLINE void *find_or_add(void *map, const void *key)
{
	void *entry = bpf_map_lookup_elem(map, key);
	void *zeroes;

	if (entry)
		return entry;
	zeroes = element(blank, 0);
	if (!zeroes)
		return NULL;
	bpf_map_update_elem(map, key, zeroes, BPF_NOEXIST);
	return bpf_map_lookup_elem(map, key);
}

INLINE struct cpu *this_cpu(void)
{
	return element(cpus, bpf_get_smp_processor_id());
}

INLINE __u32 kind_of_context(__u64 context)
{
	if (context == 0)
		return GP_CONTEXT_TASK;
	return context < shape.first_hard_context ? GP_CONTEXT_SOFTIRQ : GP_CONTEXT_HARDIRQ;
}
