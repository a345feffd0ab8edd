#include "engine/inline/serve.h"

#include "base/array.h"
#include "base/clock.h"
#include "engine/inline/mappings.h"
#include "engine/inline/probes.h"
#include "engine/inline/program.h"
#include "linux/maps.h"
#include "linux/sysfs.h"

#include <linux/capability.h>
#include <sys/eventfd.h>

#define ABANDONED_NS UINT64_C(10000000000) /* a mailbox, by a process that was killed */
#define PATIENCE_NS UINT64_C(1000000000)   /* with a process that is too busy to patch */
#define RETRY_US 500

struct gp_server {
	struct gp_server_parts parts;
	uint64_t seen_ns[GP_MAILBOXES]; /* when each mailbox took its present ticket */
	uint32_t seen_tickets[GP_MAILBOXES];
	uint64_t put_off_ns[GP_MAILBOXES]; /* since when its answer has had to wait; or 0 */
	bool stopped;
};

struct gp_server *gp_server_new(struct gp_server_parts parts)
{
	struct gp_server *server = g_new0(struct gp_server, 1);

	server->parts = parts;
	return server;
}

void gp_server_free(struct gp_server *server)
{
	g_free(server);
}

void gp_server_stop(struct gp_server *server)
{
	server->stopped = true;
}

static struct gp_placed_set place(struct gp_server *server, const struct gp_loaded *loaded,
				  pid_t tid, bool at_start)
{
	const struct gp_sink *sink = server->parts.sink;

	sink->object_loaded(sink->context, &(struct gp_loaded_object){ loaded->object, loaded->bias,
								       tid, at_start });
	return (struct gp_placed_set){ loaded->bias,
				       gp_patch_sets_get(server->parts.sets, loaded->object) };
}

static void send_patches(struct gp_server *server, const struct gp_request *request,
			 struct gp_reply *reply)
{
	pid_t tid = (pid_t)reply->tid;
	g_autoptr(GArray) maps = tid && !server->stopped ? gp_proc_maps(tid) : NULL;
	g_autoptr(GArray) objects = gp_loaded_objects(server->parts.plan, tid, maps);
	const struct gp_loaded *all = (const void *)objects->data;
	bool at_start = !request->count || request->at_start;

	if (!request->count)
		gp_processes_arrived(server->parts.processes, (pid_t)reply->pid);
	if (server->stopped)
		return;
	reply->count = MIN(request->count ?: objects->len, GP_BATCH);
	if (!reply->count)
		gp_inline_mark(server->parts.notes, GP_UNPATCHED,
			       "the target ran a program that gateprof cannot read");
	for (unsigned i = 0; i < reply->count; i++) {
		unsigned found = request->count ? 0 : i;

		while (request->count && found < objects->len &&
		       all[found].bias != request->biases[i])
			found++;
		if (found < objects->len)
			reply->sets[i] = place(server, &all[found], tid, at_start);
		else
			gp_inline_mark(server->parts.notes, GP_UNPATCHED,
				       "the target loaded a library that gateprof cannot read");
	}
}

static struct gp_error *watch_return(struct gp_server *server, uint64_t caller, bool catch_up,
				     struct gp_reply *reply)
{
	uint64_t address = caller & ((UINT64_C(1) << GP_CALLER_OBJECT_SHIFT) - 1);
	uint64_t jump = gp_patch_sets_watch_return(server->parts.sets,
						   caller >> GP_CALLER_OBJECT_SHIFT, address);

	if (!jump)
		return NULL;
	if (catch_up)
		GP_TRY(gp_processes_sync(server->parts.processes, (pid_t)reply->pid));
	reply->patched = true;
	reply->distance = (int16_t)(jump - address);
	return NULL;
}

static void note_mapping(struct gp_server *server, const struct gp_request *request, pid_t tid)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/fd/%d", tid, request->fd);
	struct gp_object *object;
	g_autoptr(gp_error) error = gp_objects_open(server->parts.plan->objects, 0, path, &object);

	if (!error)
		gp_patch_sets_note_mapping(server->parts.sets, object, request->biases[0],
					   request->biases[1]);
}

static void decide_exec(struct gp_server *server, const struct gp_request *request,
			const struct gp_peer *peer, struct gp_reply *reply)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/fd/%d", peer->tid, request->fd);
	g_autofree char *link = g_file_read_link(path, NULL);
	struct gp_exec exec = { peer->pid, peer->tid, request->biases[0], link ?: "a program" };
	struct gp_program program = gp_program_vet(peer->tid, path);
	g_autoptr(gp_error) refusal = NULL;
	g_autoptr(gp_error) untraceable = NULL;

	if (!program.runs || server->stopped)
		return;
	if (!program.refusal && program.is_go)
		program.refusal = gp_go_program_refusal(server->parts.plan);
	if (!program.refusal && request->shadow_stack)
		program.refusal = "asks for a shadow stack";
	if (program.refusal)
		refusal = gp_error_new(GP_ERROR_UNSUPPORTED, NULL, "it %s", program.refusal);
	else
		refusal = gp_processes_follow(server->parts.processes, &exec, NULL);
	reply->follow = !refusal;
	if (!refusal || gp_error_code(refusal) == GP_ERROR_NOT_FOUND)
		return;
	/* A program gains no privilege while someone who lacks it is tracing. */
	if (!program.may_gain_privilege || gp_has_capability(CAP_SYS_PTRACE)) {
		untraceable = gp_processes_follow(server->parts.processes, &exec,
						  gp_error_message(refusal));
		if (!untraceable)
			return;
	}
	gp_inline_mark(server->parts.notes, GP_UNFOLLOWED, "%s was not measured: %s", exec.program,
		       gp_error_message(refusal));
}

static struct gp_error *unpatch(struct gp_server *server, struct gp_peer peer,
				struct gp_reply *reply)
{
	gp_inline_mark(server->parts.notes, GP_PATCHES_GONE,
		       "process %d turned Syscall User Dispatch on, and was measured no further",
		       peer.pid);
	return gp_processes_unpatch(server->parts.processes, peer.pid, peer.tid, &reply->selector);
}

/* The recall reaches threads that are in a loop with no probe and no system call. */
static struct gp_error *admit_writer(struct gp_server *server)
{
	GP_POKE(server->parts.channel->control->all_code_is_writable, true);
	return gp_processes_recall(server->parts.processes);
}

/* Fails where the process could not be patched. */
static struct gp_error *answer(struct gp_server *server, const struct gp_request *request,
			       struct gp_reply *reply)
{
	struct gp_peer peer = gp_peers_find(
		server->parts.peers, request->tid, request->first || request->kind == GP_ASK_EXEC,
		server->parts.plan->by & (GP_BY_THREAD | GP_BY_PROCESS));

	*reply = (struct gp_reply){ peer.pid, peer.tid, peer.filters };
	if (request->kind == GP_ASK_PATCHES)
		send_patches(server, request, reply);
	else if (request->kind == GP_ASK_SYNC && !server->stopped)
		return gp_processes_sync(server->parts.processes, peer.pid);
	else if (request->kind == GP_ASK_RETURN && !server->stopped)
		return watch_return(server, request->biases[0], request->biases[1], reply);
	else if (request->kind == GP_ASK_UNPATCH)
		return unpatch(server, peer, reply);
	else if (request->kind == GP_ASK_RECALL && !server->stopped)
		return admit_writer(server);
	else if (request->kind == GP_ASK_FILES)
		gp_mappings_list_files(peer.tid, reply);
	else if (request->kind == GP_ASK_EXEC)
		decide_exec(server, request, &peer, reply);
	else if (request->kind == GP_TELL_COUNTERS)
		gp_displaced_take(server->parts.displaced, peer.pid, peer.tid, request->biases);
	else if (request->kind == GP_TELL_EXEC_FAILED)
		gp_processes_cancel(server->parts.processes, peer.pid, peer.tid);
	else if (request->kind == GP_TELL_CODE_MAPPED)
		note_mapping(server, request, peer.tid);
	else if (request->kind == GP_TELL_OWN_CODE)
		gp_processes_add_code(server->parts.processes, (const void *)request->biases);
	return NULL;
}

/* Another thread of the process may need its own answer first. Takes the error over. */
static bool must_wait(struct gp_server *server, unsigned mailbox, struct gp_error *failure)
{
	g_autoptr(gp_error) error = failure;
	uint64_t *since_ns = &server->put_off_ns[mailbox];

	if (error && gp_error_code(error) == GP_ERROR_BUSY) {
		*since_ns = *since_ns ?: gp_now_ns();
		if (gp_now_ns() - *since_ns < PATIENCE_NS) {
			g_usleep(RETRY_US);
			eventfd_write(server->parts.channel->ready_fd, 1);
			return true;
		}
	}
	*since_ns = 0;
	if (error && gp_error_code(error) != GP_ERROR_NOT_FOUND)
		gp_inline_mark(server->parts.notes, GP_UNPATCHED,
			       "a process could not be patched: %s", gp_error_message(error));
	return false;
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
		if (must_wait(server, i, answer(server, &request, &box->reply))) {
			server->seen_tickets[i] = 0;
			continue;
		}
		/* An agent that has stopped waiting does not expect to be traced. */
		if (request.kind == GP_ASK_EXEC && GP_PEEK(mailbox->ticket) != ticket)
			gp_processes_cancel(server->parts.processes, (pid_t)box->reply.pid,
					    (pid_t)box->reply.tid);
		server->seen_ns[i] = gp_now_ns();
		GP_POKE(box->ticket, ticket);
		gp_channel_wake(&box->ticket);
	}
}
