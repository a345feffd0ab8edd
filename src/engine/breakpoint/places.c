#include "engine/breakpoint/places.h"

#include "arch/regs.h"
#include "base/array.h"
#include "engine/engine.h"
#include "linux/proc.h"
#include "plan/actions.h"
#include "plan/target.h"

#include <linux/hw_breakpoint.h>
#include <sys/sysinfo.h>
#include <time.h>
#include <unistd.h>

#define DEBUG_REGISTERS 4
#define WAKE_AT_BYTES (32 << 10)
#define MEMO "breakpoints"

/* Every sample starts alike, and has the same clock, so that the rings can be merged. */
static int open_sampler(pid_t pid, int cpu, struct perf_event_attr attr)
{
	attr.size = sizeof(attr);
	attr.freq = 0;
	attr.sample_period = 1;
	attr.sample_type |= PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME;
	attr.sample_id_all = attr.use_clockid = attr.watermark = 1;
	attr.clockid = CLOCK_MONOTONIC;
	attr.wakeup_watermark = WAKE_AT_BYTES;
	return gp_perf_open(&attr, pid, cpu, -1, 0);
}

int gp_breakpoint_open(uint64_t address, pid_t pid, int cpu, struct perf_event_attr attr)
{
	attr.type = PERF_TYPE_BREAKPOINT;
	attr.bp_type = HW_BREAKPOINT_X;
	attr.bp_addr = address;
	attr.bp_len = sizeof(long);
	attr.sample_type =
		PERF_SAMPLE_REGS_USER | (attr.sample_stack_user ? PERF_SAMPLE_STACK_USER : 0);
	attr.sample_regs_user = UINT64_C(1) << gp_registers_native()->sp;
	attr.exclude_kernel = attr.exclude_hv = 1;
	return open_sampler(pid, cpu, attr);
}

int gp_breakpoint_open_beside(pid_t pid, int cpu, struct perf_event_attr attr)
{
	attr.sample_type = attr.disabled = attr.precise_ip = 0;
	attr.inherit = 1;
	return open_sampler(pid, cpu, attr);
}

bool gp_breakpoints_can_count(const struct gp_event *event)
{
	const struct perf_event_attr *attr =
		event->parts->len ? &gp_event_part(event, 0)->attr : NULL;

	if (event->kind == GP_EVENT_SWITCHES)
		return attr && (!attr->exclude_kernel || event->user_only);
	/* A migration happens in the kernel, and a data breakpoint would take a debug register. */
	if (event->kind == GP_EVENT_SOFTWARE)
		return attr && attr->type == PERF_TYPE_SOFTWARE &&
		       !(event->user_only && attr->config == PERF_COUNT_SW_CPU_MIGRATIONS);
	return event->kind == GP_EVENT_DURATION || event->kind == GP_EVENT_CLOCK;
}

__attribute__((noinline)) void gp_breakpoint_decoy(void)
{
	__asm__ volatile("");
}

int gp_breakpoint_open_decoy(void)
{
	return gp_breakpoint_open((uintptr_t)gp_breakpoint_decoy, 0, -1,
				  (struct perf_event_attr){ 0 });
}

static void add_breakpoint(GArray *list, struct gp_breakpoint added)
{
	added.first_there = true;
	for (unsigned i = 0; i < list->len; i++) {
		const struct gp_breakpoint *other = &g_array_index(list, struct gp_breakpoint, i);

		if (other->object == added.object && other->site->address == added.site->address)
			added.first_there = false;
	}
	g_array_append_val(list, added);
}

static bool add_point(struct gp_plan *plan, const struct gp_refused_point *point, GArray *list)
{
	const struct gp_binding *binding = point->binding;
	const struct gp_gate *gate = plan->gates->pdata[binding->gate];
	g_autoptr(GArray) actions = NULL;

	if (binding->effect != GP_EFFECT_SPAN ||
	    gp_gate_features(gate) & ~gp_breakpoint_engine.features)
		return false;
	actions = gp_plan_actions(plan, point->object, 0);
	GP_EACH(const struct gp_plan_action, action, actions) {
		if (action->binding != binding)
			continue;
		if (action->copy->go || action->copy->is_coroutine ||
		    (action->verb != GP_VERB_ENTER && action->verb != GP_VERB_RETURN))
			return false;
		add_breakpoint(list, (struct gp_breakpoint){ point->object, action->site,
							     action->gate, action->copy->leaf });
	}
	return true;
}

static unsigned registers_needed(const GArray *list)
{
	unsigned count = 0;

	for (unsigned i = 0; i < list->len; i++)
		count += g_array_index(list, struct gp_breakpoint, i).first_there;
	return count;
}

static bool machine_has_breakpoints(void)
{
	int fd = gp_breakpoint_open_decoy();

	return fd >= 0 && close(fd) == 0;
}

/* Each thread that runs already takes its own on every CPU; later ones inherit them. */
static bool has_descriptors_for(const struct gp_plan *plan, const GArray *list)
{
	size_t threads = plan->target.tids->len;

	GP_EACH(pid_t, pid, plan->target.pids) {
		g_autoptr(GArray) tids = gp_proc_threads(*pid);

		threads += tids->len;
	}
	return threads * get_nprocs_conf() * (registers_needed(list) + plan->events->len) <=
	       GP_BREAKPOINT_DESCRIPTORS;
}

static void free_breakpoints(void *pointer)
{
	struct gp_breakpoints *breakpoints = pointer;

	g_array_unref(breakpoints->list);
	g_string_free(breakpoints->lines, TRUE);
	g_free(breakpoints);
}

bool gp_breakpoints_place(struct gp_plan *plan, const GArray *points, bool alone)
{
	const struct gp_refused_point *first = (const struct gp_refused_point *)points->data;
	g_autoptr(GArray) list = g_array_new(FALSE, FALSE, sizeof(struct gp_breakpoint));
	struct gp_breakpoints *breakpoints;

	if (plan->by || plan->wants_spans || plan->top || plan->samples || !plan->target.inherit ||
	    plan->spec->budget || (alone && !gp_target_is_command(&plan->target)))
		return false;
	for (unsigned i = 0; i < points->len; i++)
		if ((alone && !gp_object_is_fixed(first[i].object)) ||
		    !add_point(plan, &first[i], list) || registers_needed(list) > DEBUG_REGISTERS)
			return false;
	if (!list->len || !has_descriptors_for(plan, list) || !machine_has_breakpoints())
		return false;
	breakpoints = g_new(struct gp_breakpoints, 1);
	*breakpoints = (struct gp_breakpoints){ g_steal_pointer(&list), g_string_new(NULL), alone };
	for (unsigned i = 0; i < points->len; i++) {
		((struct gp_gate *)plan->gates->pdata[first[i].binding->gate])->delegated = true;
		g_string_append_printf(breakpoints->lines, "  %s in %s: execute breakpoints: %s\n",
				       first[i].binding->match->name,
				       gp_object_path(first[i].object), first[i].reason);
	}
	g_datalist_set_data_full(&plan->memos, MEMO, breakpoints, free_breakpoints);
	return true;
}

const struct gp_breakpoints *gp_breakpoints_of(struct gp_plan *plan)
{
	return g_datalist_get_data(&plan->memos, MEMO);
}
