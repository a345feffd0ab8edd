#include "engine/kernel/vouch.h"

#include "engine/live_code.h"

/* Ways in which a probe can be missing. */
enum fault {
	FAULT_ERASED = 1 << 0,
	FAULT_PATCHED = 1 << 1,
	FAULT_REMAPPED = 1 << 2,
};

/* `uprobes` may be NULL. Code that is not there at all has no fault. */
static unsigned faults_of(struct gp_live_code *live, struct gp_object *object,
			  const GArray *uprobes)
{
	g_autoptr(GArray) biases = live && uprobes ? gp_live_code_biases(live, object) : NULL;
	unsigned faults = 0;

	if (!biases)
		return 0;
	GP_EACH(const uint64_t, bias, biases) {
		GP_EACH(const struct uprobe, uprobe, uprobes) {
			struct gp_code_status code =
				gp_live_code_at(live, object, *bias, uprobe->address);

			if (code.state == GP_CODE_ABSENT)
				continue;
			if (code.remapped)
				faults |= FAULT_REMAPPED;
			else if (code.state != GP_CODE_BREAKPOINT)
				faults |= code.state == GP_CODE_PATCHED ? FAULT_PATCHED
									: FAULT_ERASED;
		}
	}
	return faults;
}

struct gp_error *kernel_check_unpatched(struct kernel_probes *probes, pid_t pid,
					const GArray *mappings)
{
	g_autoptr(gp_live_code) live = gp_live_code_open(pid);

	GP_EACH(const struct gp_mapping, mapping, mappings) {
		const struct probe_set *set = kernel_probe_set(probes, mapping->object);

		if ((faults_of(live, mapping->object, set->groups[PROBES_SITES]) |
		     faults_of(live, mapping->object, set->groups[PROBES_HOLDS])) &
		    FAULT_PATCHED)
			return gp_error_new(
				GP_ERROR_UNSUPPORTED,
				"if another gateprof is measuring it, end that one, or give both "
				"--engine kernel",
				"process %d has had the code of %s patched, and a probe there "
				"could crash it",
				pid, gp_object_path(mapping->object));
	}
	return NULL;
}

bool kernel_has_remapped(struct kernel_probes *probes, pid_t pid, struct gp_object *object)
{
	const struct probe_set *set = kernel_probe_set(probes, object);
	g_autoptr(gp_live_code) live = set->has_gates ? gp_live_code_open(pid) : NULL;

	return faults_of(live, object, set->groups[PROBES_SITES]) & FAULT_REMAPPED;
}

struct faults {
	unsigned sites, all;
};

static struct faults look_at(struct gp_live_code *live,
			     const struct kernel_attachments *attachments, pid_t pid,
			     struct gp_object *object)
{
	unsigned sites = faults_of(live, object,
				   kernel_attached_uprobes(attachments, pid, object, PROBES_SITES));
	unsigned holds = faults_of(live, object,
				   kernel_attached_uprobes(attachments, pid, object, PROBES_HOLDS));

	return (struct faults){ sites, sites | holds };
}

static struct faults look_again(const struct kernel_attachments *attachments, pid_t pid,
				struct gp_object *object)
{
	g_autoptr(gp_live_code) live = gp_live_code_open(pid);

	return look_at(live, attachments, pid, object);
}

static const char *reason_for(unsigned faults)
{
	if (faults & FAULT_REMAPPED)
		return KERNEL_REMAPPED;
	return faults & FAULT_PATCHED ? "was overwritten in memory"
				      : "was without its probes, as happens when pages of it are "
					"discarded or writable";
}

struct probe_loss kernel_vouch(struct kernel_attachments *attachments, struct kernel_probes *probes,
			       pid_t pid, bool mend)
{
	g_autoptr(GPtrArray) objects = kernel_attached_objects(attachments, pid);
	g_autoptr(gp_live_code) live = gp_live_code_open(pid);
	struct probe_loss loss = { .is_mended = true };

	for (unsigned i = 0; i < objects->len; i++) {
		struct gp_object *object = objects->pdata[i];
		struct faults faults = look_at(live, attachments, pid, object);

		/* The process may have been unloading the object, between its maps and its memory.
		 */
		if (faults.all)
			faults = look_again(attachments, pid, object);
		if (faults.sites && kernel_probe_set(probes, object)->has_gates) {
			loss.object = object;
			loss.reason = reason_for(faults.sites);
		}
		/* The kernel would write its breakpoint over a patch. */
		if (mend && faults.all & FAULT_ERASED && !(faults.all & FAULT_PATCHED)) {
			gp_error_free(kernel_reattach(attachments, pid, object));
			faults = look_again(attachments, pid, object);
			loss.is_hopeless |= faults.all & FAULT_ERASED;
		}
		loss.is_mended &= !faults.sites;
	}
	return loss;
}
