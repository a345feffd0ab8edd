/* The kernel engine's state in user space, and what its files offer each other. */
#pragma once

#include "engine/engine.h"
#include "engine/kernel/bpf/shared.h"
#include "engine/kernel/gates.skel.h"
#include "plan/actions.h"

#define NO_COLUMN (-1)
#define ATTACH_UPROBE_MULTI 48 /* newer than our headers */

/* A BPF array, mapped, which is filled from the front. */
struct table {
	void *items;
	size_t item_size;
	unsigned used, capacity;
};

#define TABLE_ITEM(table, type, index)                                                             \
	((type *)((char *)(table).items + (index) * (table).item_size))

struct kernel {
	struct gp_engine engine;
	struct gp_plan *plan;
	const struct gp_sink *sink;

	struct config config;
	int column_of[GP_MAX_EVENTS]; /* by event; NO_COLUMN for one that is not counted here */
	bool multi_links;	      /* one link can hold many uprobes */
	bool return_probes;	      /* no seccomp filter can punish a uretprobe */

	struct trap_cost costs[TRAPS]; /* the programs get them once all are known */

	struct gates_bpf *bpf;
	struct board *board;
	struct table gates, rules, sites, actions, operands, cpu_list, cells, spills, calibration;
	int resume_sites[TRAPS];  /* for return addresses, by how the instruction there traps */
	unsigned trackers;	  /* they take the gate table's last places */
	GHashTable *operand_sets; /* GBytes of struct gp_operands -> its place */

	GArray *fds;	 /* int: counters and links that last as long as the engine */
	GArray *readers; /* struct reader: the counters again, by column */
	GThreadPool *closer;
	GArray *to_close; /* int */
	gint closing;	  /* atomic: descriptors that the closer has yet to finish */

	GHashTable *probe_sets;	 /* struct gp_object -> struct probe_set */
	GHashTable *tracepoints; /* id -> struct draft */
	GHashTable *processes;	 /* pid -> struct process */
	GPtrArray *site_origins; /* by site: struct origin, or NULL */
	GArray *watches;	 /* struct watch */
	struct holder *holder;

	int epoll, timer;
	struct ring_buffer *notices;
	unsigned notices_taken;
	GHashTable *rows;	/* a keyed row's number -> struct named_row */
	GHashTable *longest;	/* gate -> GSequence of its longest durations */
	struct gp_tally *notes; /* only its notes are used */
	bool probed_late;	/* some code may have run without its probes */

	GArray *code; /* where the programs are in the kernel, once a recording has asked */

	bool attached;
	uint64_t enabled_ns, enabled_since_ns;
};

static inline struct kernel *kernel_of(struct gp_engine *engine)
{
	return (struct kernel *)engine;
}

static inline struct gp_event *kernel_event(const struct kernel *kernel, unsigned index)
{
	return g_ptr_array_index(kernel->plan->events, index);
}

#define EACH_HOOK(hook, plan)                                                                      \
	for (const struct gp_hook *(hook) = (void *)(plan)->hooks->data;                           \
	     (hook) && (hook) < (const struct gp_hook *)(plan)->hooks->data + (plan)->hooks->len;  \
	     (hook)++)

/* ---- columns.c: which column counts which event */

struct reader {
	int column, fd;
};

struct gp_error *kernel_lay_out_columns(struct kernel *kernel);
/* The columns that a set of events needs, those for their coverage included. */
uint64_t kernel_columns_for(const struct kernel *kernel, uint32_t events);
struct gp_error *kernel_open_counters(struct kernel *kernel);

/* ---- load.c */

/* Fills in kernel->config from the plan. Touches nothing else. */
struct gp_error *kernel_configure(struct kernel *kernel);
struct gp_error *kernel_check_privilege(void);
struct gp_error *kernel_load(struct kernel *kernel);
void kernel_unload(struct kernel *kernel);
/* Runs a command of on_task here. */
uint32_t kernel_command(struct kernel *kernel, enum command command, uint64_t a, uint64_t b);
/* Has every CPU fold its counts, and look again at whether its thread is the target's. */
void kernel_refresh(struct kernel *kernel);

/* ---- tables.c: gates, sites and actions, as the programs read them */

/* A site that is still gathering its actions. */
struct draft {
	struct site site;
	GArray *actions; /* struct gp_plan_action, in order */
	int id;		 /* -1 until it is committed */
	bool attached;
};

/* Where a site is, for naming its callers. */
struct origin {
	struct gp_object *object;
	uint64_t address;
};

struct draft *kernel_draft_new(enum trap trap);
void kernel_draft_free(struct draft *draft);
struct gp_error *kernel_commit(struct kernel *kernel, struct draft *draft);
/* A site with no actions. */
struct gp_error *kernel_add_site(struct kernel *kernel, struct site site, int *id);
/* The place of a site's arguments and frame in their table. NULL: those of a call's entry. */
uint32_t kernel_operands(struct kernel *kernel, const struct gp_site *site);
/* Writes the plan's gates that are not in the table yet. */
void kernel_sync_gates(struct kernel *kernel);
/* A gate's types are known only once its function is found. */
void kernel_update_rules(struct kernel *kernel, uint32_t gate);

/* ---- links.c: attaching and detaching */

struct uprobe {
	uint64_t file_offset, semaphore_offset;
	int site;
};

bool kernel_has_multi_links(void);
/* Probes a file for process `pid`, or for all on 0, and appends the links' descriptors to `fds`. */
struct gp_error *kernel_attach_uprobes(struct kernel *kernel, struct bpf_program *program, int file,
				       const GArray *uprobes, bool at_return, pid_t pid,
				       GArray *fds);
struct gp_error *kernel_attach_kprobe(struct kernel *kernel, const char *function, uint64_t offset,
				      bool at_return, int site, GArray *fds);
/* Opens a perf event that runs `program` when it fires or overflows. */
struct gp_error *kernel_attach_event(struct bpf_program *program, struct perf_event_attr attr,
				     pid_t pid, int cpu, uint64_t cookie, GArray *fds);
struct gp_error *kernel_attach_raw(struct bpf_program *program, const char *tracepoint,
				   GArray *fds);
/* Takes the descriptors out of `fds`, and closes them without making the caller wait. */
void kernel_close_later(struct kernel *kernel, GArray *fds);
/* Hurries what was left for later. Returns whether all of it is closed. */
bool kernel_close_soon(struct kernel *kernel);
void kernel_close_now(struct kernel *kernel);

/* ---- code.c: the probes in one object */

enum probe_group {
	PROBES_HOLDS,
	PROBES_SITES,
	PROBES_RETURNS,
	PROBE_GROUPS
};

struct probe_set {
	GArray *groups[PROBE_GROUPS]; /* struct uprobe */
	bool has_gates;		      /* else its sites only notice abandoned spans */
	bool holds_exec;
	struct gp_error *failure; /* why it cannot be attached */
};

/* Made at first sight, and the engine's. */
const struct probe_set *kernel_probe_set(struct kernel *kernel, struct gp_object *object);
void kernel_probe_set_free(struct probe_set *set);
enum trap kernel_trap_at(struct gp_object *object, uint64_t address);
bool kernel_may_hijack(const struct gp_plan *plan, const struct gp_copy *copy);

/* ---- describe.c */

void kernel_describe(struct gp_plan *plan, GString *out);

/* ---- hooks.c: points that are not in a program's code, and the programs that always run */

/* Whether an event: point fires on a counter's overflow, and not at each occurrence. */
bool kernel_overflows(const struct gp_event *event);
struct gp_error *kernel_check_hooks(const struct gp_plan *plan);
struct gp_error *kernel_attach_scheduler(struct kernel *kernel);
struct gp_error *kernel_draft_hooks(struct kernel *kernel);
struct gp_error *kernel_attach_hooks(struct kernel *kernel);
/* Has a tracepoint log its hits for calibration, whatever else it does. */
struct gp_error *kernel_calibrate_on(struct kernel *kernel, const char *system, const char *name);
struct perf_event_attr kernel_breakpoint(uint64_t address, uint64_t size);

/* ---- system_calls.c */

bool kernel_dispatches_system_calls(const struct gp_plan *plan);
/* Marks the drafts that it takes as attached. */
struct gp_error *kernel_attach_system_calls(struct kernel *kernel);

/* ---- follow.c: the target's processes, and the objects that each has loaded */

struct process {
	pid_t pid;	     /* 0 stands for all, on a whole machine */
	GHashTable *objects; /* struct gp_object -> a bit for each enum probe_group attached */
	bool has_gates;
	bool expects_exec; /* it is ready for the next */
	GArray *fds;	   /* int */
	GArray *mappings;  /* struct gp_mapping */
	GArray *image_fds; /* int: probes that mean nothing after an exec */
	GArray *resumes;   /* uint64_t: return addresses that were asked about */
	uint64_t watched;  /* a bit for each of kernel->watches */
};

void kernel_process_free(struct process *process);
struct gp_error *kernel_follow_target(struct kernel *kernel, pid_t child);
/* Does what a held thread waits for. `child` is the process that it forked, if it did. */
void kernel_serve_hold(struct kernel *kernel, const struct hold_request *request, pid_t child);
void kernel_follow_notice(struct kernel *kernel, const struct process_notice *notice);
/* The object that a process has at an address, and the offset there; or NULL. */
struct gp_object *kernel_object_at(struct kernel *kernel, pid_t pid, uint64_t address,
				   uint64_t *file_offset);
void kernel_let_go(struct kernel *kernel);

/* ---- patched.c */

/* Refuses a running process whose code, where probes would go, is not what its files hold. */
struct gp_error *kernel_check_unpatched(struct kernel *kernel, const struct process *process);

/* ---- watch.c */

struct watch {
	const struct gp_point *point;
	struct draft *draft;
};

void kernel_draft_watch(struct kernel *kernel, const struct gp_hook *hook);
/* Arms those that the process now has. With `program`, it is about to exec that. */
struct gp_error *kernel_arm_watches(struct kernel *kernel, struct process *process,
				    struct gp_object *program);

/* ---- hold.c */

struct gp_error *kernel_start_holding(struct kernel *kernel);
/* Readable when kernel_serve_holds() has work. */
int kernel_holds_fd(const struct kernel *kernel);
void kernel_serve_holds(struct kernel *kernel);
void kernel_stop_holding(struct kernel *kernel);

/* ---- calibrate.c */

struct gp_error *kernel_calibrate(struct kernel *kernel);

/* ---- notices.c: what the programs send to user space */

struct named_row {
	uint32_t gate, context;
	struct gp_tally_key key;
};

struct gp_error *kernel_listen(struct kernel *kernel);
void kernel_drain_notices(struct kernel *kernel);

/* ---- sampling.c: marking and dropping a recording's samples */

/* Before the load. */
void kernel_fit_sampling(struct kernel *kernel);
extern const struct gp_filter_ops kernel_filter;

/* ---- collect.c */

/* `wall_ns` is how long the run has been counting. */
void kernel_collect(struct kernel *kernel, uint64_t wall_ns, struct gp_tally *tally);
