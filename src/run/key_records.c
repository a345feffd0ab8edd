#include "run/key_records.h"

#include "plan/keyed.h"
#include "run/keyed_counts.h"

static const struct gp_gate *gate_at(const struct gp_plan *plan, uint32_t index)
{
	return plan->gates->pdata[index];
}

/* False where the key could not be read. Text is known by its 64-bit FNV-1a hash. */
static bool read_key(const struct gp_gate *gate, const struct gp_captured *captured, uint64_t *key)
{
	const struct gp_capture *capture = &gate->rules.captures[gate->keying.slot];
	const struct gp_string *string;

	if (!captured || captured->unreadable >> gate->keying.slot & 1)
		return false;
	if (!capture->string) {
		*key = gp_extend(captured->slots[gate->keying.slot], capture->size,
				 capture->is_signed);
		return true;
	}
	string = &captured->strings[capture->string_slot];
	*key = 0xcbf29ce484222325;
	for (size_t i = 0; i <= GP_STRING_BYTES && string->text[i]; i++)
		*key = (*key ^ (uint8_t)string->text[i]) * 0x100000001b3;
	return !string->unreadable;
}

static struct gp_captured *keep_values(const struct gp_plan *plan,
				       const struct gp_span_record *record)
{
	/* It is read by the rules of the gate that stands for the span. */
	const struct gp_gate *gate = gate_at(plan, gate_at(plan, record->gate)->keying.gate);

	if (!gp_keyed_keeps_values(plan))
		return NULL;
	return g_memdup2(record->captured,
			 offsetof(struct gp_captured, strings) +
				 gate->rules.n_strings * sizeof(struct gp_string));
}

static void count_unreadable(struct gp_tally *sums, const struct gp_gate *gate)
{
	struct gp_tally_row *row = gp_tally_row(sums, gate->keying.gate, NULL);

	if (gate->keying.role == GP_KEY_OPENS)
		row->missed++;
	for (unsigned i = 1; gate->keying.role == GP_KEY_WORKS && i < row->n_counts; i++)
		row->counts[i].reason = "the key was unreadable in some calls of --work";
	gp_tally_note(sums, gate->keying.gate, "the key was sometimes unreadable at %s",
		      gate->keying.is_helper ? gate->name : "--on");
}

void gp_key_queue_record(struct gp_key_queue *queue, const struct gp_plan *plan,
			 struct gp_tally *sums, const struct gp_span_record *record)
{
	const struct gp_gate *gate = gate_at(plan, record->gate);
	bool works = gate->keying.role == GP_KEY_WORKS;
	bool ends_work = works && record->outcome != GP_SPAN_OPEN;
	struct gp_key_moment *moment;
	uint64_t key = 0;

	if (!works && record->outcome != GP_SPAN_CLOSED)
		return;
	if (!ends_work && !read_key(gate, record->captured, &key)) {
		count_unreadable(sums, gate);
		return;
	}
	moment =
		gp_key_queue_add(queue, record->tid,
				 ends_work || gate->keying.role == GP_KEY_CLOSES ? record->close_ns
										 : record->open_ns);
	moment->key = key;
	moment->wall_ns = record->close_ns - MIN(record->open_ns, record->close_ns);
	moment->gate = record->gate;
	moment->pid = record->pid;
	moment->cpu = record->cpu;
	moment->outcome = record->outcome;
	moment->trap_ns = record->trap_ns;
	moment->call = record->span;
	if (gate->keying.role == GP_KEY_OPENS)
		moment->data = keep_values(plan, record);
	else if (ends_work && record->outcome == GP_SPAN_CLOSED)
		moment->data = g_memdup2(record->counts, plan->events->len * sizeof(uint64_t));
}

void gp_key_queue_hit(struct gp_key_queue *queue, const struct gp_plan *plan, struct gp_tally *sums,
		      const struct gp_key_hit *hit)
{
	const struct gp_gate *gate = gate_at(plan, hit->gate);
	const struct gp_capture *capture = &gate->rules.captures[gate->keying.slot];
	struct gp_key_moment *moment;

	if (hit->is_unreadable) {
		count_unreadable(sums, gate);
		return;
	}
	moment = gp_key_queue_add(queue, hit->tid, hit->time_ns);
	moment->key = gp_extend(hit->key, capture->size, capture->is_signed);
	moment->gate = hit->gate;
	moment->pid = hit->pid;
}
