#include "engine/kernel/messages.h"

#include "base/clock.h"
#include "symbols/function.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#define MOST_AT_ONCE 65536
#define RETRY_US 50
#define LONGEST_WAIT_NS 1000000000

struct kernel_messages {
	const struct kernel_programs *programs;
	const struct kernel_probes *probes;
	struct kernel_follower *follower;
	const struct gp_sink *sink;
	struct gp_tally *notes;
	struct ring_buffer *ring;
	void *positions;      /* the ring's two pages for those; or MAP_FAILED */
	uint64_t given_up_at; /* the position of a message that was waited for in vain */
	unsigned taken;
	GHashTable *rows;    /* a keyed row's number -> struct named_row */
	GHashTable *longest; /* gate -> GSequence of its longest durations */
};

static int by_duration(const void *a, const void *b, void *unused)
{
	return (a > b) - (a < b);
}

/* For --top alone, the programs need send only spans that beat the longest so far. */
static void update_top_threshold(struct kernel_messages *messages, uint32_t gate,
				 uint64_t duration_ns)
{
	GSequence *longest = g_hash_table_lookup(messages->longest, GUINT_TO_POINTER(gate));

	if (!longest) {
		longest = g_sequence_new(NULL);
		g_hash_table_insert(messages->longest, GUINT_TO_POINTER(gate), longest);
	}
	g_sequence_insert_sorted(longest, GSIZE_TO_POINTER(duration_ns), by_duration, NULL);
	if ((unsigned)g_sequence_get_length(longest) <= messages->programs->plan->top)
		return;
	g_sequence_remove(g_sequence_get_begin_iter(longest));
	kernel_gate(messages->programs, gate)->deliver_from_ns =
		GPOINTER_TO_SIZE(g_sequence_get(g_sequence_get_begin_iter(longest)));
}

/* All ones stand for a counter that did not count the whole span. */
static uint64_t count_of(const struct span_message *message, int column)
{
	int64_t count = (int64_t)message->counts[column];

	return count == -1 ? UINT64_MAX : (uint64_t)MAX(count, 0);
}

static void take_span(struct kernel_messages *messages, const struct span_message *message)
{
	uint64_t counts[GP_MAX_EVENTS] = { 0 };

	struct gp_span_record span = {
		.outcome = gp_outcome_reported(message->outcome),
		.gate = message->gate,
		.span = message->number,
		.pid = message->pid,
		.tid = message->tid,
		.cpu = message->cpu,
		.open_ns = message->open_ns,
		.close_ns = message->close_ns,
		.counts = counts,
		.parked_ns = message->suspended_ns,
		.trap_ns = message->trap_ns,
	};

	if (messages->programs->config.rules)
		span.captured = (const void *)&message->counts[messages->programs->config.columns];
	for (unsigned i = 0; i < messages->programs->plan->events->len; i++)
		if (messages->programs->column_of[i] != NO_COLUMN)
			counts[i] = count_of(message, messages->programs->column_of[i]);
	if (messages->programs->plan->top && !messages->programs->plan->wants_spans &&
	    span.outcome == GP_SPAN_CLOSED)
		update_top_threshold(messages, span.gate, counts[0]);
	if (messages->sink && messages->sink->span)
		messages->sink->span(messages->sink->context, &span);
}

static const char *function_at(struct gp_object *object, uint64_t return_address)
{
	/* After a call that never returns, the return address is already the next function's. */
	return object ? gp_object_function_at(object, return_address - 1, &(uint64_t){ 0 }) : NULL;
}

static const char *name_caller(struct kernel_messages *messages, const struct row_message *message)
{
	uint64_t address = message->key.caller, offset = 0;
	uint64_t site_address = 0;
	struct gp_object *origin =
		kernel_site_origin(messages->probes, message->site, &site_address);
	struct gp_object *object = NULL;
	g_autofree char *place = NULL;
	const char *name;

	if ((int64_t)address < 0) {
		gp_error_free(
			gp_objects_open_kernel(messages->programs->plan->objects, NULL, &object));
		return g_intern_string(function_at(object, address) ?: "[kernel]");
	}
	/* In the probed object itself this needs no mapping, which a quick process takes with it.
	 */
	name = origin ? function_at(origin, address - message->site_ip + site_address) : NULL;
	if (name)
		return g_intern_string(name);
	object = message->pid ? kernel_object_at(messages->follower, (pid_t)message->pid, address,
						 &offset)
			      : NULL;
	if (!object || !gp_object_address_of(object, offset, &address))
		return g_intern_static_string("[unknown]");
	name = function_at(object, address);
	if (!name) {
		g_autofree char *file = g_path_get_basename(gp_object_path(object));

		name = place = g_strdup_printf("%s:0x%" G_GINT64_MODIFIER "x", file, address);
	}
	return g_intern_string(name);
}

/* Interned; NULL where the value is no string. */
static const char *text_of(const struct kernel_programs *programs, uint64_t hash)
{
	struct gp_string string;

	if (!programs->config.strings ||
	    bpf_map_lookup_elem(bpf_map__fd(programs->bpf->maps.texts), &hash, &string))
		return NULL;
	string.text[GP_STRING_BYTES + 1] = '\0';
	return g_intern_string(string.text);
}

static void take_row(struct kernel_messages *messages, const struct row_message *message)
{
	const struct config *config = &messages->programs->config;
	struct named_row *row = g_new0(struct named_row, 1);
	g_autofree char *comm = g_strndup(message->comm, sizeof(message->comm));

	row->gate = message->key.gate;
	row->context = message->key.context;
	row->key.tid = message->key.tid;
	row->key.cpu = message->key.cpu;
	memcpy(row->key.values, message->key.values, sizeof(row->key.values));
	row->key.unreadable = message->key.unreadable;
	for (unsigned i = 0; i < GP_MAX_BY_VALUES; i++)
		row->key.texts[i] = text_of(messages->programs, row->key.values[i]);
	if (config->by_thread || config->by_process) {
		row->key.pid = message->key.pid;
		row->key.comm = g_intern_string(comm);
	}
	if (config->by_caller && row->gate != config->rows - 1)
		row->key.caller = name_caller(messages, message);
	g_hash_table_insert(messages->rows, GUINT_TO_POINTER(message->row), row);
}

static int take_message(void *context, void *data, size_t size)
{
	struct kernel_messages *messages = context;
	uint32_t kind = *(const uint32_t *)data;

	if (kind == MESSAGE_SPAN)
		take_span(messages, data);
	else if (kind == MESSAGE_ROW)
		take_row(messages, data);
	else
		kernel_follow_message(messages->follower, data);
	/* A target that sends faster than we read must not keep us from all else. */
	return ++messages->taken < MOST_AT_ONCE ? 0 : -EAGAIN;
}

struct gp_error *kernel_messages_new(const struct kernel_programs *programs,
				     const struct kernel_probes *probes,
				     struct kernel_follower *follower, const struct gp_sink *sink,
				     struct gp_tally *notes, struct kernel_messages **out)
{
	int fd = bpf_map__fd(programs->bpf->maps.messages);
	struct kernel_messages *messages = *out = g_new(struct kernel_messages, 1);

	*messages = (struct kernel_messages){ programs, probes, follower,
					      sink,	notes,	.given_up_at = UINT64_MAX };
	messages->rows = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	messages->longest =
		g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_sequence_free);
	messages->positions = mmap(NULL, 2ul * getpagesize(), PROT_READ, MAP_SHARED, fd, 0);
	if (messages->positions != MAP_FAILED)
		messages->ring = ring_buffer__new(fd, take_message, messages, NULL);
	return messages->ring ? NULL : gp_error_errno(errno, NULL, "cannot map the BPF ring");
}

void kernel_messages_free(struct kernel_messages *messages)
{
	ring_buffer__free(messages->ring);
	if (messages->positions != MAP_FAILED)
		munmap(messages->positions, 2ul * getpagesize());
	g_hash_table_unref(messages->rows);
	g_hash_table_unref(messages->longest);
	g_free(messages);
}

int kernel_messages_fd(const struct kernel_messages *messages)
{
	return ring_buffer__epoll_fd(messages->ring);
}

GHashTable *kernel_named_rows(const struct kernel_messages *messages)
{
	return messages->rows;
}

enum ring_end {
	CONSUMER,
	PRODUCER
};

static uint64_t position_of(const struct kernel_messages *messages, enum ring_end end)
{
	return __atomic_load_n(
		(uint64_t *)((char *)messages->positions + (size_t)end * getpagesize()),
		__ATOMIC_ACQUIRE);
}

/*
 * The ring is read in order, so a message that is still being written hides all that other threads
 * have sent since. Its thread may have been preempted, perhaps by gateprof, and sleeping lets it
 * finish. Going on without those messages would put the other threads' samples in no span.
 */
void kernel_drain_messages(struct kernel_messages *messages)
{
	uint64_t sent = position_of(messages, PRODUCER),
		 deadline_ns = gp_now_ns() + LONGEST_WAIT_NS;

	for (;;) {
		uint64_t before = position_of(messages, CONSUMER), read;

		messages->taken = 0;
		ring_buffer__consume(messages->ring);
		read = position_of(messages, CONSUMER);
		if (read >= sent || read == messages->given_up_at)
			return;
		if (read != before)
			continue;
		if (gp_now_ns() > deadline_ns)
			break;
		g_usleep(RETRY_US);
	}
	messages->given_up_at = position_of(messages, CONSUMER);
	gp_tally_note(
		messages->notes, GP_WHOLE,
		"single spans or their samples may be missing: a thread had no CPU for over a "
		"second in the middle of a probe");
}
