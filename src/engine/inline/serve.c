#include "engine/inline/serve.h"

#include "base/array.h"
#include "base/clock.h"
#include "engine/inline/program.h"

#include <gelf.h>
#include <signal.h>
#include <string.h>

#define ABANDONED_NS UINT64_C(10000000000) /* a mailbox, by a process that was killed */
#define OVERDUE_NS UINT64_C(2000000000)
#define PAGE_BYTES UINT64_C(4096)
#define MOST_RANGES 65536

struct own_code {
	uint64_t start, end;
};

struct arrival {
	uint64_t since_ns;
	char program[];
};

struct gp_server {
	struct gp_server_parts parts;
	uint64_t seen_ns[GP_MAILBOXES]; /* when each mailbox took its present ticket */
	uint32_t seen_tickets[GP_MAILBOXES];
	GHashTable *expected; /* pid -> struct arrival: its agent has yet to speak */
	GArray *own_code;     /* struct own_code, by rising start */
};

struct gp_server *gp_server_new(struct gp_server_parts parts)
{
	struct gp_server *server = g_new0(struct gp_server, 1);

	server->parts = parts;
	server->expected = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	server->own_code = GP_ARRAY_OF(struct own_code);
	return server;
}

void gp_server_free(struct gp_server *server)
{
	g_hash_table_unref(server->expected);
	g_array_unref(server->own_code);
	g_free(server);
}

void gp_server_expect(struct gp_server *server, pid_t pid, const char *program)
{
	struct arrival *arrival = g_malloc(sizeof(*arrival) + strlen(program) + 1);

	arrival->since_ns = gp_now_ns();
	memcpy(arrival->program, program, strlen(program) + 1);
	g_hash_table_insert(server->expected, GINT_TO_POINTER(pid), arrival);
}

void gp_server_report_missing_agents(struct gp_server *server)
{
	GHashTableIter next;
	struct arrival *arrival;
	void *pid;

	g_hash_table_iter_init(&next, server->expected);
	while (g_hash_table_iter_next(&next, &pid, (void **)&arrival))
		if (kill(GPOINTER_TO_INT(pid), 0) || gp_now_ns() - arrival->since_ns > OVERDUE_NS)
			gp_inline_mark(server->parts.notes, GP_UNFOLLOWED,
				       "the agent never started in %s", arrival->program);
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

static void send_images(struct gp_server *server, const struct gp_request *request,
			struct gp_reply *reply)
{
	g_autoptr(GArray) mappings = g_array_new(FALSE, FALSE, sizeof(struct gp_mapping));
	g_autoptr(gp_error) error = reply->pid ? gp_objects_mapped(server->parts.plan->objects,
								   (pid_t)reply->tid, mappings)
					       : NULL;
	bool starting = g_hash_table_remove(server->expected, GUINT_TO_POINTER(reply->pid));

	for (unsigned i = 0; i < MIN(request->count, GP_BATCH); i++) {
		const struct gp_mapping *mapping = (const struct gp_mapping *)mappings->data;
		unsigned left = mappings->len;

		for (; left && !is_loaded_at(mapping, request->biases[i]); left--)
			mapping++;
		if (left)
			server->parts.sink->object_loaded(
				server->parts.sink->context,
				&(struct gp_loaded_object){ mapping->object, request->biases[i],
							    (pid_t)reply->tid, starting });
		if (left)
			reply->images[i] = gp_patch_sets_get(server->parts.sets, mapping->object);
		else
			gp_inline_mark(server->parts.notes, GP_UNPATCHED,
				       "the target loaded a library that gateprof cannot read");
	}
}

static void watch_return(struct gp_server *server, uint64_t caller, struct gp_reply *reply)
{
	uint64_t address = caller & ((UINT64_C(1) << GP_CALLER_OBJECT_SHIFT) - 1);
	uint64_t jump = gp_patch_sets_watch_return(server->parts.sets,
						   caller >> GP_CALLER_OBJECT_SHIFT, address);

	reply->patched = jump;
	reply->distance = (int16_t)(jump - address);
}

static void hand_over(struct gp_server *server, pid_t pid, const char *program, const char *why)
{
	const struct gp_sink *sink = server->parts.sink;
	g_autoptr(gp_error) error = NULL;
	struct gp_object *object;

	if (!sink->hand_over)
		return;
	if (pid)
		error = sink->hand_over(sink->context, pid, program);
	if (pid && !error && !gp_program_vet(pid, program).is_script)
		error = gp_objects_open(server->parts.plan->objects, pid, program, &object);
	if (!pid || error)
		gp_inline_mark(server->parts.notes, GP_UNFOLLOWED, "%s was not measured: it %s%s%s",
			       program, why, error ? "; and for the kernel engine, " : "",
			       error ? gp_error_message(error) : "");
}

static void decide_exec(struct gp_server *server, const struct gp_request *request,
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
		hand_over(server, peer->pid, name, program.refusal);
		return;
	}
	reply->follow = true;
	g_strlcpy(reply->first, program.first, sizeof(reply->first));
	gp_server_expect(server, peer->pid, name);
}

static void add_own_code(GArray *ranges, struct own_code range)
{
	unsigned place = ranges->len;

	while (place && g_array_index(ranges, struct own_code, place - 1).start > range.start)
		place--;
	if (ranges->len < MOST_RANGES)
		g_array_insert_val(ranges, place, range);
}

static void answer(struct gp_server *server, const struct gp_request *request,
		   struct gp_reply *reply)
{
	struct gp_peer peer = gp_peers_find(
		server->parts.peers, request->tid, request->first || request->kind == GP_ASK_EXEC,
		server->parts.plan->by & (GP_BY_THREAD | GP_BY_PROCESS));

	*reply = (struct gp_reply){ peer.pid, peer.tid, peer.filters };
	if (request->kind == GP_ASK_IMAGES)
		send_images(server, request, reply);
	else if (request->kind == GP_ASK_RETURN)
		watch_return(server, request->biases[0], reply);
	else if (request->kind == GP_ASK_EXEC)
		decide_exec(server, request, &peer, reply);
	else if (request->kind == GP_TELL_COUNTERS)
		gp_displaced_take(server->parts.displaced, peer.pid, peer.tid, request->biases);
	else if (request->kind == GP_TELL_EXEC_FAILED)
		g_hash_table_remove(server->expected, GINT_TO_POINTER(peer.pid));
	else if (request->kind == GP_TELL_OWN_CODE)
		add_own_code(server->own_code,
			     (struct own_code){ request->biases[0],
						request->biases[0] + request->count });
}

void gp_server_answer(struct gp_server *server)
{
	for (unsigned i = 0; i < GP_MAILBOXES; i++) {
		struct gp_mailbox *mailbox = &server->parts.channel->arena->mailboxes[i];
		struct gp_answer_box *box = &server->parts.channel->control->answers[i];
		uint32_t ticket = GP_PEEK(mailbox->ticket);
		struct gp_request request;

		if (ticket == server->seen_tickets[i]) {
			if (ticket > GP_CLAIMED && gp_now_ns() - server->seen_ns[i] > ABANDONED_NS)
				__sync_bool_compare_and_swap(&mailbox->ticket, ticket, 0);
			continue;
		}
		server->seen_tickets[i] = ticket;
		if (ticket <= GP_CLAIMED)
			continue;
		request = mailbox->request;
		__atomic_signal_fence(__ATOMIC_SEQ_CST); /* only the copy is looked at */
		answer(server, &request, &box->reply);
		server->seen_ns[i] = gp_now_ns();
		GP_POKE(box->ticket, ticket);
		gp_channel_wake(&box->ticket);
	}
}

/* A child has its parent's trampolines, and no other code comes to lie where they do. */
bool gp_server_is_agent_code(const struct gp_server *server, uint64_t address)
{
	const struct own_code *ranges = (const void *)server->own_code->data;
	size_t after = gp_first_from(ranges, server->own_code->len, sizeof(*ranges), address + 1);

	return after && address < ranges[after - 1].end;
}
