#include "engine/inline/mappings.h"

#include "base/array.h"
#include "linux/maps.h"
#include "pmu/soft.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define SETUP_BYTES 48 /* of code that puts a system call's number and arguments in place */

static bool reads_memory(const struct gp_gate *gate)
{
	return gate->rules.n_strings || gate->rules.computed[0] || gate->rules.computed[1];
}

/* The TUI can add such a gate at any time. Translated code has probes of its own on these calls. */
static bool watches_mappings(const struct gp_plan *plan)
{
	bool wanted = plan->live;

	for (unsigned i = 0; i < plan->gates->len && !wanted; i++)
		wanted = reads_memory(plan->gates->pdata[i]);
	return wanted && !gp_events_find_soft(plan->events) && plan->spec->purpose != GP_FOR_TREE;
}

void gp_mappings_write(struct gp_plan *plan, struct gp_control_file *control)
{
	int key;

	control->watches_mappings = watches_mappings(plan);
	key = control->watches_mappings ? pkey_alloc(0, PKEY_DISABLE_ACCESS) : -1;
	control->has_protection_keys = key >= 0;
	if (key >= 0)
		pkey_free(key);
}

static void add_probe(GArray *list, uint64_t address, enum gp_wrapper wrapper)
{
	struct gp_probe probe = { address, { GP_ACTION_WRAPPER, { wrapper } } };

	g_array_append_val(list, probe);
}

static bool is_among(const long *numbers, size_t count, long number)
{
	while (count && numbers[count - 1] != number)
		count--;
	return count;
}

/* A call whose number is loaded in some unusual way would go unseen, and leave its kind with none.
 */
static bool has_usual_calls(const GArray *calls)
{
	static const long usual[] = { SYS_mmap,	  SYS_munmap,  SYS_mprotect,
				      SYS_mremap, SYS_madvise, SYS_brk };

	for (size_t i = 0; i < G_N_ELEMENTS(usual); i++) {
		bool found = false;

		GP_EACH(const struct gp_system_call, call, calls)
			found |= call->number == usual[i];
		if (!found)
			return false;
	}
	return true;
}

/*
 * The bytes of a system call that lie in no known function are nearly always data, as in OpenSSL's
 * tables. Real code loads the call's number shortly before, or takes it as its first argument.
 */
static bool may_change_mappings(struct gp_object *object, uint64_t address)
{
	static const long numbers[] = { GP_MAPPING_CALLS, GP_INDIRECT_MAPPING_CALLS };
	static const uint8_t from_argument[] = { 0x89, 0xf8 }; /* mov %edi, %eax */
	const uint8_t *before = gp_object_bytes(object, address - SETUP_BYTES, SETUP_BYTES);
	bool found = !before || memmem(before, SETUP_BYTES, from_argument, sizeof(from_argument));

	for (size_t i = 0; !found && i < G_N_ELEMENTS(numbers); i++)
		found = memmem(before, SETUP_BYTES, &(uint32_t){ numbers[i] }, sizeof(uint32_t));
	return found;
}

/*
 * Only glibc's calls get a probe after them. Other code may unmap the stack that it runs on, as
 * musl does when a thread ends, and a probe needs one.
 */
void gp_mappings_add_probes(const struct gp_plan *plan, struct gp_probes *probes, GArray *list)
{
	static const long followed[] = { GP_MAPPING_CALLS };
	static const long in_libc[] = { GP_MAPPING_CALLS, GP_INDIRECT_MAPPING_CALLS,
					GP_NO_MORE_CALLS };
	static const long elsewhere[] = { GP_MAPPING_CALLS, GP_INDIRECT_MAPPING_CALLS,
					  GP_COMPUTED_CALL, GP_POSSIBLE_CALL, GP_NO_MORE_CALLS };
	const char *soname = gp_object_dynamic(probes->object)->soname;
	bool is_glibc = !g_strcmp0(soname, "libc.so.6");
	bool follows = is_glibc || !g_strcmp0(soname, "ld-linux-x86-64.so.2");
	g_autoptr(GArray) calls = NULL;

	if (!watches_mappings(plan) || gp_object_is_go(probes->object) ||
	    (!follows && (probes->is_libc || probes->is_loader) &&
	     g_strcmp0(soname, "libpthread.so.0")))
		return;
	calls = gp_rewriter.find_system_calls(probes->object, follows ? in_libc : elsewhere);
	probes->watches_mappings = !is_glibc || has_usual_calls(calls);
	GP_EACH(const struct gp_system_call, call, calls) {
		if (call->number == GP_POSSIBLE_CALL) {
			probes->watches_mappings &=
				!may_change_mappings(probes->object, call->address);
		} else if (follows && call->after &&
			   is_among(followed, G_N_ELEMENTS(followed), call->number)) {
			add_probe(list, call->address, GP_WRAPPER_BEFORE_CHANGE);
			add_probe(list, call->after,
				  call->number == SYS_brk ? GP_WRAPPER_AFTER_BREAK
							  : GP_WRAPPER_AFTER_CHANGE);
		} else {
			add_probe(list, call->address, GP_WRAPPER_UNFOLLOWED_CHANGE);
		}
	}
}

static bool belongs_to_no_object(const struct gp_vma *vma)
{
	return vma->inode ? g_str_has_prefix(vma->path, "/memfd:") || vma->shared
			  : !*vma->path || g_str_has_prefix(vma->path, "[anon") ||
				    g_str_equal(vma->path, "[heap]");
}

/* A program dies of a loaded object's truncation with or without us. */
static bool is_lasting(const struct gp_vma *vma, GHashTable *objects)
{
	if (vma->shared)
		return false;
	if (vma->inode)
		return g_hash_table_contains(objects, vma->path);
	return g_str_equal(vma->path, "[stack]") ||
	       (belongs_to_no_object(vma) && !(vma->protection & PROT_EXEC));
}

/* Once the list is full, the last range grows over what lies between. That only costs speed. */
static void add_file(struct gp_reply *reply, const struct gp_vma *vma)
{
	if (reply->count == GP_BATCH ||
	    (reply->count && reply->files[reply->count - 1].end == vma->start))
		reply->files[reply->count - 1].end = vma->end;
	else
		reply->files[reply->count++] = (struct gp_range){ vma->start, vma->end };
}

void gp_mappings_list_files(pid_t tid, struct gp_reply *reply)
{
	g_autoptr(GArray) maps = tid ? gp_proc_maps(tid) : NULL;
	g_autoptr(GHashTable) objects = g_hash_table_new(g_str_hash, g_str_equal);

	if (!maps)
		return;
	GP_EACH(const struct gp_vma, vma, maps) {
		/* An io_uring can call madvise() with no system call of its own. */
		if (strstr(vma->path, "[io_uring]"))
			return;
		if (vma->protection & PROT_EXEC && belongs_to_no_object(vma))
			reply->anonymous_code_bytes += vma->end - vma->start;
		else if (vma->protection & PROT_EXEC)
			g_hash_table_add(objects, vma->path);
	}
	GP_EACH(const struct gp_vma, vma, maps)
		if (!is_lasting(vma, objects))
			add_file(reply, vma);
}
