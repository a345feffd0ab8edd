#include "engine/kernel/attachments.h"

#include "base/table.h"
#include "engine/kernel/bystanders.h"
#include "engine/kernel/crowd.h"
#include "engine/kernel/targets.h"
#include "engine/live_code.h"
#include "linux/proc.h"

/* Walking so many links takes less time than a trap varies by. */
#define FEW_LINKS 8

/* The links of one process to one object. */
struct user {
	pid_t pid;
	bool with_sites;
	GArray *uprobes[PROBE_GROUPS]; /* a reference to what is attached, or NULL */
	GArray *fds[PROBE_GROUPS];
};

struct file {
	struct gp_object *object;
	GHashTable *users; /* pid -> struct user */
	unsigned n_with_sites;
	struct user everyone; /* while it is `with_sites`, it has the sites in place of the users */
	unsigned share_from;  /* how many users make it worth a try */
	bool is_crowded;      /* its sites are billed for other links */
};

struct kernel_attachments {
	const struct kernel_programs *programs;
	struct kernel_probes *probes;
	struct kernel_closer *closer;
	struct gp_tally *notes;
	GHashTable *files; /* struct gp_object -> struct file */
	enum probing probing;
	uint32_t generation;
	unsigned most_links;
	bool misses_a_process;
	double link_ns; /* negative until it has been needed */
};

static void next_generation(struct kernel_attachments *attachments)
{
	attachments->generation = attachments->generation % (GENERATIONS - 1) + 1;
}

struct kernel_attachments *kernel_attachments_new(const struct kernel_programs *programs,
						  struct kernel_probes *probes,
						  struct kernel_closer *closer,
						  struct gp_tally *notes)
{
	struct kernel_attachments *attachments = g_new(struct kernel_attachments, 1);

	*attachments = (struct kernel_attachments){
		programs,	 probes,	closer, notes, g_hash_table_new(NULL, NULL),
		.generation = 1, .link_ns = -1,
	};
	return attachments;
}

static void detach_group(struct kernel_attachments *attachments, struct user *user, int group)
{
	if (user->fds[group])
		kernel_close_later(attachments->closer, user->fds[group]);
	g_clear_pointer(&user->fds[group], g_array_unref);
	g_clear_pointer(&user->uprobes[group], g_array_unref);
}

static void detach_user(struct kernel_attachments *attachments, struct user *user)
{
	/* The gates' probes go first, since they cost the target most. */
	for (int group = PROBE_GROUPS - 1; group >= 0; group--)
		detach_group(attachments, user, group);
}

void kernel_attachments_free(struct kernel_attachments *attachments)
{
	GP_EACH_VALUE(struct file, file, attachments->files) {
		GP_EACH_VALUE(struct user, user, file->users)
			detach_user(attachments, user);
		detach_user(attachments, &file->everyone);
		g_hash_table_unref(file->users);
		g_free(file);
	}
	g_hash_table_unref(attachments->files);
	g_free(attachments);
}

static GArray *uprobes_for(const struct kernel_attachments *attachments, const struct file *file,
			   const struct user *user, int group)
{
	const struct probe_set *set = kernel_probe_set(attachments->probes, file->object);
	bool is_shared = group != PROBES_HOLDS && file->everyone.with_sites;
	GArray *uprobes =
		attachments->probing == PROBING_ALL ? set->groups[group] : set->guards[group];

	if (attachments->probing == PROBING_NOTHING || set->failure || !uprobes->len ||
	    is_shared != (user == &file->everyone))
		return NULL;
	return group == PROBES_HOLDS || user->with_sites ? uprobes : NULL;
}

static struct gp_error *attach_to_everyone(struct kernel_attachments *attachments,
					   struct gp_object *object, const struct uprobe_link *link,
					   const GArray *uprobes, GArray *fds)
{
	struct kernel_bystanders found;
	struct gp_error *error =
		kernel_spare_bystanders(attachments->programs, object, uprobes, &found);
	g_autoptr(GArray) safe = found.safe;

	if (error)
		return error;
	if (found.unseen && attachments->programs->config.machine) {
		attachments->misses_a_process = true;
		gp_tally_note(
			attachments->notes, GP_WHOLE,
			"spans may be missing: another gateprof has patched %s in process %d, "
			"and keeps uprobes out of that code",
			gp_object_path(object), found.unseen);
	}
	if (found.patched)
		gp_tally_note(attachments->notes, GP_WHOLE,
			      "a span that longjmp or an exception abandons is noticed late: "
			      "another gateprof has patched %s in process %d, and a probe there "
			      "would crash it",
			      gp_object_path(object), found.patched);
	return safe->len ? kernel_attach_uprobes(attachments->programs, link, safe, fds) : NULL;
}

/* The new link is made before the old one goes. A failure is not tried again. */
static struct gp_error *attach_group(struct kernel_attachments *attachments,
				     const struct file *file, struct user *user, int group,
				     GArray *uprobes)
{
	const struct gates_bpf *bpf = attachments->programs->bpf;
	struct uprobe_link link = {
		.program =
			group == PROBES_HOLDS ? bpf->progs.on_hold_site : bpf->progs.on_user_site,
		.file = gp_object_fd(file->object),
		.at_return = group == PROBES_RETURNS,
		.pid = user->pid,
		.generation = attachments->generation,
	};
	GArray *fds = GP_ARRAY_OF(int);
	struct gp_error *error;

	kernel_closer_make_room(attachments->closer);
	error = link.pid ? kernel_attach_uprobes(attachments->programs, &link, uprobes, fds)
			 : attach_to_everyone(attachments, file->object, &link, uprobes, fds);
	g_array_ref(uprobes);
	detach_group(attachments, user, group);
	user->fds[group] = fds;
	user->uprobes[group] = uprobes;
	return error ? gp_error_prefix(error, "%s", gp_object_path(file->object)) : NULL;
}

static struct gp_error *update_user(struct kernel_attachments *attachments, const struct file *file,
				    struct user *user, bool again)
{
	/* Backwards, so that no entry is probed before its return is. */
	for (int group = PROBE_GROUPS - 1; group >= 0; group--) {
		GArray *uprobes = uprobes_for(attachments, file, user, group);

		if (!uprobes)
			detach_group(attachments, user, group);
		else if (again || uprobes != user->uprobes[group])
			GP_TRY(attach_group(attachments, file, user, group, uprobes));
	}
	return NULL;
}

/* A process that has ended needs no probes. */
static void keep_failure(struct gp_error **first, struct gp_error *error)
{
	if (error && gp_error_code(error) == GP_ERROR_NOT_FOUND)
		gp_error_free(error);
	else
		gp_error_keep_first(first, error);
}

static void bill_crowd(const struct kernel_attachments *attachments, struct file *file)
{
	const struct probe_set *set = kernel_probe_set(attachments->probes, file->object);
	unsigned users = g_hash_table_size(file->users);

	if (users <= FEW_LINKS && !file->is_crowded)
		return;
	file->is_crowded = users > FEW_LINKS;
	for (int group = 0; group < PROBE_GROUPS; group++) {
		unsigned links = file->everyone.with_sites ? 1 : file->n_with_sites;
		unsigned others = MAX(group == PROBES_HOLDS ? users : links, 1) - 1;

		GP_EACH(const struct uprobe, uprobe, set->groups[group])
			KERNEL_ITEM(attachments->programs->sites, struct site, uprobe->site)
				->crowd_ns =
				file->is_crowded ? (uint32_t)(others * attachments->link_ns) : 0;
	}
}

static struct gp_error *update_file(struct kernel_attachments *attachments, struct file *file)
{
	struct gp_error *error = NULL;

	if (file->everyone.with_sites)
		error = update_user(attachments, file, &file->everyone, false);
	GP_EACH_VALUE(struct user, user, file->users)
		keep_failure(&error, update_user(attachments, file, user, false));
	if (!file->everyone.with_sites)
		detach_user(attachments, &file->everyone);
	bill_crowd(attachments, file);
	return error;
}

static bool has_bystander(const struct kernel_attachments *attachments, const struct file *file)
{
	g_autoptr(GArray) pids = gp_proc_processes();

	GP_EACH(pid_t, pid, pids)
		if (!g_hash_table_contains(file->users, GINT_TO_POINTER(*pid)) &&
		    gp_process_runs_object(*pid, file->object) &&
		    !kernel_is_target(attachments->programs, *pid) && gp_proc_thread_lives(*pid))
			return true;
	return false;
}

static struct gp_error *share_if_crowded(struct kernel_attachments *attachments, struct file *file)
{
	struct gp_error *error;

	if (file->everyone.with_sites || file->n_with_sites <= FEW_LINKS ||
	    !kernel_probe_set(attachments->probes, file->object)->has_gates)
		return NULL;
	if (file->n_with_sites >= file->share_from) {
		file->share_from = 2 * file->n_with_sites;
		file->everyone.with_sites = !has_bystander(attachments, file);
	}
	if (!file->everyone.with_sites) {
		attachments->most_links = MAX(attachments->most_links, file->n_with_sites);
		return NULL;
	}
	attachments->programs->board->shares_links = true;
	next_generation(attachments);
	error = update_file(attachments, file);
	kernel_close_soon(attachments->closer);
	return error;
}

static struct user *find_user(const struct kernel_attachments *attachments, pid_t pid,
			      struct gp_object *object, struct file **file)
{
	*file = g_hash_table_lookup(attachments->files, object);
	return *file ? g_hash_table_lookup((*file)->users, GINT_TO_POINTER(pid)) : NULL;
}

struct gp_error *kernel_attach_object(struct kernel_attachments *attachments, pid_t pid,
				      struct gp_object *object, bool with_sites, bool *new_gates)
{
	const struct probe_set *set = kernel_probe_set(attachments->probes, object);
	struct file *file;
	struct user *user = find_user(attachments, pid, object, &file);

	if (user && (user->with_sites || !with_sites))
		return NULL;
	if (!file) {
		file = g_new0(struct file, 1);
		file->object = object;
		file->users = g_hash_table_new_full(NULL, NULL, NULL, g_free);
		g_hash_table_insert(attachments->files, object, file);
	}
	if (!user) {
		user = g_new0(struct user, 1);
		user->pid = pid;
		g_hash_table_insert(file->users, GINT_TO_POINTER(pid), user);
	}
	user->with_sites = with_sites;
	file->n_with_sites += with_sites;
	*new_gates |= with_sites && set->has_gates && !file->everyone.with_sites;
	if (set->failure)
		return gp_error_new(gp_error_code(set->failure), gp_error_remedy(set->failure),
				    "%s: %s", gp_object_path(object),
				    gp_error_message(set->failure));
	if (g_hash_table_size(file->users) > FEW_LINKS && attachments->link_ns < 0)
		attachments->link_ns =
			kernel_time_foreign_link(attachments->programs, attachments->closer, pid);
	GP_TRY(share_if_crowded(attachments, file));
	bill_crowd(attachments, file);
	return update_user(attachments, file, user, false);
}

void kernel_detach_process(struct kernel_attachments *attachments, pid_t pid, bool lives_on)
{
	if (lives_on)
		next_generation(attachments);
	GP_EACH_VALUE(struct file, file, attachments->files) {
		struct user *user = g_hash_table_lookup(file->users, GINT_TO_POINTER(pid));

		if (!user)
			continue;
		file->n_with_sites -= user->with_sites;
		detach_user(attachments, user);
		g_hash_table_remove(file->users, GINT_TO_POINTER(pid));
		bill_crowd(attachments, file);
	}
}

GPtrArray *kernel_attached_objects(const struct kernel_attachments *attachments, pid_t pid)
{
	GPtrArray *objects = g_ptr_array_new();

	GP_EACH_VALUE(struct file, file, attachments->files)
		if (g_hash_table_contains(file->users, GINT_TO_POINTER(pid)))
			g_ptr_array_add(objects, file->object);
	return objects;
}

const GArray *kernel_attached_uprobes(const struct kernel_attachments *attachments, pid_t pid,
				      struct gp_object *object, enum probe_group group)
{
	struct file *file;
	const struct user *user = find_user(attachments, pid, object, &file);

	return user ? user->uprobes[group] ?: file->everyone.uprobes[group] : NULL;
}

struct gp_error *kernel_set_probing(struct kernel_attachments *attachments, enum probing probing)
{
	struct gp_error *error = NULL;

	attachments->probing = probing;
	next_generation(attachments);
	GP_EACH_VALUE(struct file, file, attachments->files) {
		if (probing == PROBING_ALL)
			gp_error_keep_first(&error, share_if_crowded(attachments, file));
		gp_error_keep_first(&error, update_file(attachments, file));
	}
	kernel_close_soon(attachments->closer);
	return error;
}

struct gp_error *kernel_reattach(struct kernel_attachments *attachments, pid_t pid,
				 struct gp_object *object)
{
	struct file *file;
	struct user *user = find_user(attachments, pid, object, &file);

	if (!user)
		return NULL;
	next_generation(attachments);
	GP_TRY(update_user(attachments, file, &file->everyone, true));
	return update_user(attachments, file, user, true);
}

struct gp_error *kernel_stop_sharing(struct kernel_attachments *attachments,
				     struct gp_object *object)
{
	struct file *file = g_hash_table_lookup(attachments->files, object);
	struct gp_error *error;

	if (!file)
		return NULL;
	file->share_from = UINT_MAX;
	if (!file->everyone.with_sites)
		return NULL;
	file->everyone.with_sites = false;
	attachments->most_links = MAX(attachments->most_links, file->n_with_sites);
	next_generation(attachments);
	error = update_file(attachments, file);
	kernel_close_soon(attachments->closer);
	return error;
}

GPtrArray *kernel_objects_for_everyone(const struct kernel_attachments *attachments)
{
	GPtrArray *objects = g_ptr_array_new();

	GP_EACH_VALUE(struct file, file, attachments->files)
		if (file->everyone.with_sites ||
		    (attachments->programs->config.machine &&
		     kernel_probe_set(attachments->probes, file->object)->has_gates))
			g_ptr_array_add(objects, file->object);
	return objects;
}

unsigned kernel_most_links(const struct kernel_attachments *attachments)
{
	return attachments->most_links > FEW_LINKS ? attachments->most_links : 0;
}

bool kernel_misses_a_process(const struct kernel_attachments *attachments)
{
	return attachments->misses_a_process;
}
