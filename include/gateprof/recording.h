/*
 * Reading a recording: any perf.data, sample by sample, with its stacks unwound and named.
 *
 * Every structure here belongs to the library, which may add fields at its end. Text comes from
 * the file or the target: pass it through gp_printable() before showing it.
 */
#ifndef GATEPROF_RECORDING_H
#define GATEPROF_RECORDING_H

#include <gateprof/base.h>

/* There is one per function, so pointers compare. It lasts as long as the recording. */
struct gp_frame_function {
	const char *name;     /* demangled, or "[unknown]" */
	const char *object;   /* a path, or "[kernel.kallsyms]", "[vdso]", "[unknown]" and so on */
	const char *file;     /* where that very object can be read now, or NULL */
	const char *build_id; /* in hex, or NULL */
	uint64_t address;     /* of the first copy seen; 0 for code that is in no known function */
	uint32_t id;	      /* counts from 0 */
	bool known, kernel;
	/* Those of this name that samples fell in so far: overloads, or static functions. */
	uint32_t symbols;
};

/* One function at one instruction. As with functions, pointers compare and last. */
struct gp_frame {
	const struct gp_frame_function *function;
	/* Virtual, as the ELF file has it. In a caller it lies within the call instruction. */
	uint64_t address;
	uint64_t offset;  /* from the start of the symbol that holds the instruction */
	const char *file; /* NULL without debug information */
	uint32_t line;
	uint32_t id;  /* counts from 0 */
	bool inlined; /* into the next frame of the stack, which has the same address */
	bool is_call; /* a caller's: the return address is one more than `address` */
};

struct gp_span_id {
	uint32_t gate; /* for gp_recording_gate() */
	uint64_t span;
};

/* A named value: a register, a counter's reading, a field of a payload, a value of --show. */
struct gp_field {
	const char *name;
	enum gp_field_type {
		GP_FIELD_UNSIGNED,
		GP_FIELD_SIGNED,
		GP_FIELD_ADDRESS,
		GP_FIELD_FLAG,
		GP_FIELD_TEXT
	} type;
	uint64_t number;
	const char *text;
};

enum gp_sample_has {
	GP_HAS_TIME = 1 << 0,
	GP_HAS_THREAD = 1 << 1,
	GP_HAS_CPU = 1 << 2,
	GP_HAS_IP = 1 << 3,
	GP_HAS_STACK = 1 << 4, /* without it, `frames` are only those at `ip` */
	GP_HAS_ADDR = 1 << 5,
	GP_HAS_LATENCY = 1 << 6,
	GP_HAS_GATES = 1 << 7,
};

/* What a sample of time off the CPU waited for, in a recording with --waits. */
struct gp_wait {
	uint64_t since_ns; /* it lasted for the sample's period */
	const char *what;  /* "log_lock", "a timer", a file's path; "" if that is not known */
	uint64_t object;   /* tells one lock, pipe or file from another; or 0 */
	/* The thread that ended the wait, held the lock or had the CPU; 0 and "" for none. */
	int32_t pid, tid;
	const char *comm;
	bool preempted, faulting;
	bool for_thread; /* only another thread or a child could end it */
	bool unended;	 /* the recording ended first */
};

/* It lasts, like the arrays that it points to, only for the visitor's call. */
struct gp_sample {
	uint32_t event; /* for gp_recording_event() */
	uint32_t has;	/* enum gp_sample_has */
	uint64_t time_ns, period, ip;
	int32_t pid, tid;
	uint32_t cpu;
	const char *comm;    /* lasts as long as the recording; NULL if unknown */
	const char *context; /* "task", "softirq", "hardirq", or NULL if unknown */

	const struct gp_frame *const *frames; /* innermost first; at least one */
	size_t n_frames;
	const struct gp_span_id *spans; /* one for each gate that was open */
	size_t n_spans;

	uint64_t addr;
	uint64_t latency;	    /* in cycles */
	const char *data_source;    /* "L3 hit"; lasts as long as the recording; or NULL */
	const struct gp_wait *wait; /* or NULL */
};

struct gp_recorded_span {
	struct gp_span_id id;
	int32_t pid, tid;
	uint32_t cpu;
	bool unclosed;
	uint64_t open_ns, close_ns;
	uint64_t duration_ns; /* without pauses and the probes' cost */
	const struct gp_field *shown;
	size_t n_shown;
	uint64_t queued_ns; /* of a span with --key: the part of its duration outside --work */
	uint64_t parked_ns; /* the part for which its goroutine or coroutine was suspended */
};

struct gp_recording_event {
	const char *name;
	uint64_t samples, period;	      /* in the whole file */
	uint64_t probe_samples, probe_period; /* of the probes' own code: not in the file */
	uint64_t skipped;		      /* by the kernel, or to bound the recorder's memory */
	uint64_t usual_period;		      /* what was asked for; 0 where the kernel chose it */
	bool is_time;			      /* periods are nanoseconds */
	bool off_cpu;
	bool has_stacks;
	bool has_memory;    /* data addresses, sources or latencies */
	uint32_t type;	    /* as in perf_event_attr */
	bool user_only;	    /* the kernel was not sampled */
	uint64_t frequency; /* samples a second, where the kernel chose the period; or 0 */
};

struct gp_recording_gate {
	const char *name; /* NULL where no gate has this number */
	uint64_t spans, unclosed, missed, rejected;
};

/* Counts and lists grow while the recording is read. */
struct gp_recording_info {
	const char *arch, *host, *kernel, *command; /* each may be NULL */
	uint32_t n_events, n_gates;
	uint64_t samples, first_ns, last_ns;
	uint64_t lost;		  /* records that the kernel had no room for */
	uint64_t throttled;	  /* times that the kernel paused a sampler */
	uint64_t unknown_records; /* of types newer than this library; skipped */
	uint64_t bad_records;	  /* malformed, or of no event in the file; skipped */
	uint64_t cut_stacks;	  /* that could not be unwound to their end */
	bool cut_short;		  /* the file ends early, and was read to its last whole record */
	int64_t started_s;	  /* since 1970; 0 if the file does not say */
};

struct gp_recording;

/* Any of the functions may be NULL. */
struct gp_recording_visitor {
	size_t size;
	void *context;
	/* In the order of their times. Returning false stops the reading. */
	bool (*sample)(void *context, const struct gp_sample *sample);
	/* A span that was kept, after its samples. */
	void (*span)(void *context, const struct gp_recorded_span *span);
	/* Now and then. `total_bytes` is 0 for a pipe. */
	void (*progress)(void *context, uint64_t bytes, uint64_t total_bytes);
	/* Frames are to have lines, so debuginfod is asked for more than the names that are
	 * lacking. */
	bool needs_source;
};

/* "-" is standard input. */
GP_API struct gp_error *gp_recording_open(const char *path, struct gp_recording **out);
GP_API void gp_recording_free(struct gp_recording *recording);
/* Reads it through; this can be done once. A file that was cut short is no error. */
GP_API struct gp_error *gp_recording_read(struct gp_recording *recording,
					  const struct gp_recording_visitor *visitor);

GP_API const struct gp_recording_info *gp_recording_info(const struct gp_recording *recording);
/* Each gives NULL past the last. */
GP_API const struct gp_recording_event *gp_recording_event(const struct gp_recording *recording,
							   uint32_t event);
GP_API const struct gp_recording_gate *gp_recording_gate(const struct gp_recording *recording,
							 uint32_t gate);
/* What a reader of the numbers must be told: a cut, lost samples, a binary that has changed. */
GP_API const char *gp_recording_warning(const struct gp_recording *recording, size_t index);

#define GP_ANY_GATE UINT32_MAX

/* The error names the gates that there are. */
GP_API struct gp_error *gp_recording_find_gate(const struct gp_recording *recording,
					       const char *name, uint32_t *gate);
/*
 * The exact count of an event in a gate, if it was recorded. `comparable` is false where the
 * samples were never meant to cover it all, as after --limit.
 */
GP_API bool gp_recording_counted(const struct gp_recording *recording, uint32_t event,
				 uint32_t gate, uint64_t *count, bool *comparable);

/* The rest is worked out on demand, for the sample that is being visited, and lasts as long. */

enum gp_sample_part {
	GP_PART_USER_REGS,
	GP_PART_INTR_REGS,
	GP_PART_READ,	  /* counters' values, by their events' names */
	GP_PART_RAW,	  /* the decoded payload */
	GP_PART_BRANCHES, /* "from", "to", "mispredicted", "cycles", for each in turn */
};

#define GP_BRANCH_FIELDS 4

/* Returns how many fields the part has. They last until the next call. */
GP_API size_t gp_sample_fields(const struct gp_sample *sample, enum gp_sample_part part,
			       const struct gp_field **fields);
/* "tracepoint", "ibs_op", "ibs_fetch", "bpf_output" or "unknown"; NULL without a payload. */
GP_API const char *gp_sample_raw_kind(const struct gp_sample *sample);
/* The variable at `addr`, or NULL. `mapping` is its file, "[heap]" and so on, or NULL. Both last.
 */
GP_API const char *gp_sample_data_symbol(const struct gp_sample *sample, const char **mapping);

struct gp_register_info {
	size_t size;
	const char *name, *alias; /* `alias`, `description` and `limit` may be NULL */
	const char *description;
	const char *limit; /* when it cannot be sampled */
};

/* The registers of a machine ("aarch64"; NULL for this one), one by one. False past the last. */
GP_API bool gp_register_describe(const char *machine, unsigned index,
				 struct gp_register_info *info);

#endif
