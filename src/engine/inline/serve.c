/* Answers the agents: who a thread is, what to patch, and what to do about a new program. */
#include "engine/inline/program.h"
#include "engine/inline/session.h"

#include "base/clock.h"

#include <gelf.h>
#include <signal.h>
#include <string.h>

#define ABANDONED_NS UINT64_C(10000000000) /* a mailbox, by a process that was killed */
#define OVERDUE_NS UINT64_C(2000000000)
#define PAGE_BYTES UINT64_C(4096)
#define MOST_NOTES 16
#define MOST_RANGES 65536
#define UNFOLLOWED "part of the target ran without the agent"

void gp_inline_note(struct gp_inline *session, char *note)
{
	if (session->notes->len == MOST_NOTES ||
	    g_ptr_array_find_with_equal_func(session->notes, note, g_str_equal, NULL))
		g_free(note);
	else
		g_ptr_array_add(session->notes, note);
}

void gp_inline_mark(struct gp_inline *session, const char *reason, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	gp_inline_note(session, g_strdup_vprintf(format, arguments));
	va_end(arguments);
	session->mark_reason = reason;
}

void gp_inline_expect(struct gp_inline *session, pid_t pid, const char *program)
{
	struct gp_arrival *arrival = g_malloc(sizeof(*arrival) + strlen(program) + 1);

	arrival->since_ns = gp_now_ns();
	memcpy(arrival->program, program, strlen(program) + 1);
	g_hash_table_insert(session->expected, GINT_TO_POINTER(pid), arrival);
}

void gp_inline_report_missing_agents(struct gp_inline *session)
{
	GHashTableIter next;
	struct gp_arrival *arrival;
	void *pid;

	g_hash_table_iter_init(&next, session->expected);
	while (g_hash_table_iter_next(&next, &pid, (void **)&arrival))
		if (kill(GPOINTER_TO_INT(pid), 0) || gp_now_ns() - arrival->since_ns > OVERDUE_NS)
			gp_inline_mark(session, UNFOLLOWED, "the agent never started in %s",
				       arrival->program);
}

static bool is_loaded_at(const struct gp_mapping *mapping, uint64_t bias)
{
	Elf *elf = gp_object_elf(mapping->object);
	size_t count = 0;
	GElf_Phdr header;

	elf_getphdrnum(elf, &count);
	for (size_t i = 0; i < count; i++)
		if (gelf_getphdr(elf, (int)i, &header) && header.p_type == PT_LOAD &&
		    header.p_flags & PF_X &&
		    (header.p_offset & -PAGE_BYTES) == mapping->file_offset &&
		    bias + (header.p_vaddr & -PAGE_BYTES) == mapping->start)
			return true;
	return false;
}

static void send_images(struct gp_inline *session, const struct gp_request *request,
			struct gp_reply *reply)
{
	g_autoptr(GArray) mappings = g_array_new(FALSE, FALSE, sizeof(struct gp_mapping));
	g_autoptr(gp_error) error =
		reply->pid ? gp_objects_mapped(session->plan->objects, (pid_t)reply->tid, mappings)
			   : NULL;
	bool starting = g_hash_table_remove(session->expected, GUINT_TO_POINTER(reply->pid));

	for (unsigned i = 0; i < MIN(request->count, GP_BATCH); i++) {
		const struct gp_mapping *mapping = (const struct gp_mapping *)mappings->data;
		unsigned left = mappings->len;

		for (; left && !is_loaded_at(mapping, request->biases[i]); left--)
			mapping++;
		if (left)
			session->sink->object_loaded(
				session->sink->context,
				&(struct gp_loaded_object){ mapping->object, request->biases[i],
							    (pid_t)reply->tid, starting });
		if (left)
			reply->images[i] = gp_inline_image(session, mapping->object);
		else
			gp_inline_mark(session, "some code could not be patched",
				       "the target loaded a library that gateprof cannot read");
	}
}

static void hand_over(struct gp_inline *session, pid_t pid, const char *program, const char *why)
{
	const struct gp_sink *sink = session->sink;
	g_autoptr(gp_error) error = NULL;
	struct gp_object *object;

	if (!sink->hand_over)
		return;
	if (pid)
		error = sink->hand_over(sink->context, pid, program);
	if (pid && !error && !gp_program_vet(pid, program).is_script)
		error = gp_objects_open(session->plan->objects, pid, program, &object);
	if (!pid || error)
		gp_inline_mark(session, UNFOLLOWED, "%s was not measured: it %s%s%s", program, why,
			       error ? "; and for the kernel engine, " : "",
			       error ? gp_error_message(error) : "");
}

static void decide_exec(struct gp_inline *session, const struct gp_request *request,
			const struct gp_peer *peer, struct gp_reply *reply)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/fd/%d", peer->tid, request->fd);
	g_autofree char *link = g_file_read_link(path, NULL);
	struct gp_program program = gp_program_vet(peer->tid, path);
	const char *name = link ? link : "a program";

	if (!program.runs)
		return;
	if (!program.refusal && (!request->can_follow || peer->changes_identity))
		program.refusal = "was started under another user, /proc, seccomp filter or "
				  "loader setting, which keeps the agent out";
	if (!program.refusal && gp_program_is_cramped(peer->pid))
		program.refusal = "has too little address space (ulimit -v) for the agent";
	if (program.refusal) {
		hand_over(session, peer->pid, name, program.refusal);
		return;
	}
	reply->follow = true;
	g_strlcpy(reply->first, program.first, sizeof(reply->first));
	gp_inline_expect(session, peer->pid, name);
}

static void add_own_code(GArray *ranges, struct gp_own_code range)
{
	unsigned place = ranges->len;

	while (place && g_array_index(ranges, struct gp_own_code, place - 1).start > range.start)
		place--;
	if (ranges->len < MOST_RANGES)
		g_array_insert_val(ranges, place, range);
}

static void answer(struct gp_inline *session, const struct gp_request *request,
		   struct gp_reply *reply)
{
	struct gp_peer peer = gp_peers_find(session->peers, request->tid,
					    request->first || request->kind == GP_ASK_EXEC,
					    session->plan->by & (GP_BY_THREAD | GP_BY_PROCESS));

	*reply = (struct gp_reply){ peer.pid, peer.tid, peer.filters };
	if (request->kind == GP_ASK_IMAGES)
		send_images(session, request, reply);
	else if (request->kind == GP_ASK_EXEC)
		decide_exec(session, request, &peer, reply);
	else if (request->kind == GP_TELL_EXEC_FAILED)
		g_hash_table_remove(session->expected, GINT_TO_POINTER(peer.pid));
	else if (request->kind == GP_TELL_OWN_CODE)
		add_own_code(session->own_code,
			     (struct gp_own_code){ request->biases[0],
						   request->biases[0] + request->count });
}

void gp_inline_serve(struct gp_inline *session)
{
	for (unsigned i = 0; i < GP_MAILBOXES; i++) {
		struct gp_mailbox *mailbox = &session->channel->arena->mailboxes[i];
		struct gp_answer_box *box = &session->channel->control->answers[i];
		uint32_t ticket = GP_PEEK(mailbox->ticket);
		struct gp_request request;

		if (ticket == session->seen_tickets[i]) {
			if (ticket > GP_CLAIMED && gp_now_ns() - session->seen_ns[i] > ABANDONED_NS)
				__sync_bool_compare_and_swap(&mailbox->ticket, ticket, 0);
			continue;
		}
		session->seen_tickets[i] = ticket;
		if (ticket <= GP_CLAIMED)
			continue;
		request = mailbox->request;
		__atomic_signal_fence(__ATOMIC_SEQ_CST); /* only the copy is looked at */
		answer(session, &request, &box->reply);
		session->seen_ns[i] = gp_now_ns();
		GP_POKE(box->ticket, ticket);
		gp_channel_wake(&box->ticket);
	}
}
