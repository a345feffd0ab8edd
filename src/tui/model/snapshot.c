#include "snapshot.h"

#include <sys/utsname.h>

struct tui_snapshot *tui_snapshot_new(void)
{
	struct tui_snapshot *snapshot = g_new0(struct tui_snapshot, 1);

	snapshot->exit_status = -1;
	snapshot->functions = g_array_new(FALSE, FALSE, sizeof(struct tui_entry));
	snapshot->callers = g_array_new(FALSE, FALSE, sizeof(struct tui_entry));
	snapshot->callees = g_array_new(FALSE, FALSE, sizeof(struct tui_entry));
	snapshot->heat = g_array_new(FALSE, FALSE, sizeof(struct tui_heat));
	snapshot->recorded_gates = g_array_new(FALSE, FALSE, sizeof(struct tui_recorded_gate));
	snapshot->warnings = g_ptr_array_new_with_free_func(g_free);
	return snapshot;
}

void tui_snapshot_free(struct tui_snapshot *snapshot)
{
	g_array_unref(snapshot->functions);
	g_array_unref(snapshot->callers);
	g_array_unref(snapshot->callees);
	g_array_unref(snapshot->heat);
	g_array_unref(snapshot->recorded_gates);
	g_ptr_array_unref(snapshot->warnings);
	gp_result_free(snapshot->result);
	g_free(snapshot);
}

static double share(uint64_t part, uint64_t whole)
{
	return whole ? (double)part / (double)whole : 0;
}

static struct tui_function function_of(const struct gp_frame *frame)
{
	const struct gp_frame_function *function = frame->function;

	return (struct tui_function){
		.name = function->known
				? tui_intern(function->name)
				: tui_address_name(function->kernel ? 0 : function->address),
		.object = tui_object_name(function->kernel ? TUI_KERNEL : function->object),
		.path = tui_intern(function->object),
		.file = tui_intern(function->file),
		/* A recording's kernel lay elsewhere than today's. */
		.address = function->kernel ? 0 : frame->address,
		.kernel = function->kernel,
		.inlined = frame->inlined,
	};
}

static void copy_entries(const struct gp_profile_view *view, uint64_t whole, GArray *entries)
{
	const struct gp_profile_row *row;

	for (size_t i = 0; (row = gp_profile_view_row(view, i)); i++) {
		struct tui_entry entry = { function_of(row->frame), share(row->self.period, whole),
					   share(row->total.period, whole), row->self.samples,
					   row->total.samples };

		g_array_append_val(entries, entry);
	}
}

/* The row of that name; failing that, one whose code is in the range, under whatever name. */
static const struct gp_profile_row *find(const struct tui_snapshot *snapshot,
					 const struct gp_profile_view *rows,
					 const struct tui_function *wanted, uint64_t low,
					 uint64_t high)
{
	const struct gp_profile_row *found = NULL;

	for (unsigned i = 0; i < snapshot->functions->len; i++) {
		const struct tui_function *function =
			&g_array_index(snapshot->functions, struct tui_entry, i).function;

		if (tui_same_function(function, wanted))
			return gp_profile_view_row(rows, i);
		if (function->object == wanted->object && !function->inlined &&
		    function->address >= low && function->address < high)
			found = gp_profile_view_row(rows, i);
	}
	return found;
}

static void add_relatives(struct tui_snapshot *snapshot, const struct gp_profile *profile,
			  const struct gp_profile_query *query, const struct gp_profile_row *focus,
			  uint64_t whole)
{
	struct gp_profile_view *callers =
		gp_profile_callers(profile, query, focus->frame->function);
	struct gp_profile_view *callees =
		gp_profile_callees(profile, query, focus->frame->function);

	copy_entries(callers, whole, snapshot->callers);
	copy_entries(callees, whole, snapshot->callees);
	gp_profile_view_free(callers);
	gp_profile_view_free(callees);
}

static void add_heat(struct tui_snapshot *snapshot, const struct gp_profile *profile,
		     const struct gp_profile_query *query, const struct gp_profile_row *listed)
{
	const struct gp_frame_function *function = listed->frame->function;
	struct gp_profile_view *view = gp_profile_addresses(profile, query, function);
	const struct gp_profile_row *row;

	for (size_t i = 0; (row = gp_profile_view_row(view, i)); i++) {
		struct tui_heat heat = {
			function->kernel ? snapshot->query.low + row->frame->offset
					 : row->frame->address,
			share(row->self.period, listed->total.period),
			share(row->total.period - row->self.period, listed->total.period),
		};

		g_array_append_val(snapshot->heat, heat);
	}
	gp_profile_view_free(view);
}

/* Gates are numbered afresh each time that they change, and the newest of a name counts. */
static bool find_gate(const struct gp_recording *recording, const char *name, uint32_t *number)
{
	*number = GP_ANY_GATE;
	for (uint32_t i = 0; name && i < gp_recording_info(recording)->n_gates; i++)
		if (!g_strcmp0(gp_recording_gate(recording, i)->name, name))
			*number = i;
	return !name || *number != GP_ANY_GATE;
}

static uint32_t choose_event(struct tui_snapshot *snapshot, const struct gp_recording *recording)
{
	g_autoptr(GArray) sampled = g_array_new(FALSE, FALSE, sizeof(uint32_t));
	const struct gp_recording_event *event;
	uint32_t chosen;

	for (uint32_t i = 0; (event = gp_recording_event(recording, i)); i++)
		if (event->samples)
			g_array_append_val(sampled, i);
	chosen = sampled->len
			 ? g_array_index(sampled, uint32_t, snapshot->query.event % sampled->len)
			 : 0;
	event = gp_recording_event(recording, chosen);
	snapshot->event = event ? tui_intern(event->name) : NULL;
	snapshot->events = sampled->len;
	return chosen;
}

static void describe(struct tui_snapshot *snapshot, const struct gp_recording *recording)
{
	const struct gp_recording_info *info = gp_recording_info(recording);
	const struct gp_recording_gate *gate;
	const char *warning;
	struct utsname here;

	snapshot->lost = info->lost;
	snapshot->foreign_kernel =
		info->kernel && uname(&here) == 0 && !g_str_equal(here.release, info->kernel);
	for (uint32_t i = 0; (gate = gp_recording_gate(recording, i)); i++) {
		struct tui_recorded_gate copy = { tui_intern(gate->name), gate->spans };

		if (gate->name)
			g_array_append_val(snapshot->recorded_gates, copy);
	}
	for (size_t i = 0; (warning = gp_recording_warning(recording, i)); i++)
		g_ptr_array_add(snapshot->warnings, g_strdup(warning));
}

void tui_snapshot_profile(struct tui_snapshot *snapshot, const struct gp_profile *profile,
			  const struct gp_recording *recording)
{
	const struct tui_query *asked = &snapshot->query;
	struct gp_profile_query query = { sizeof(query), .event = choose_event(snapshot, recording),
					  .children = true, .fold_inlined = true };
	const struct gp_profile_row *row;
	struct gp_profile_view *rows;
	struct gp_weight whole;

	describe(snapshot, recording);
	if (!find_gate(recording, asked->gate, &query.gate))
		return;
	rows = gp_profile_rows(profile, &query);
	whole = gp_profile_view_total(rows);
	snapshot->samples = whole.samples;
	copy_entries(rows, whole.period, snapshot->functions);
	row = find(snapshot, rows, &asked->focus, 0, 0);
	if (row)
		add_relatives(snapshot, profile, &query, row, whole.period);
	row = find(snapshot, rows, &asked->listed, asked->low, asked->high);
	if (row)
		add_heat(snapshot, profile, &query, row);
	gp_profile_view_free(rows);
}
