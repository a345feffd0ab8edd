#include "engine/kernel/resumes.h"

#include <bpf/bpf.h>

#define MAX_RESUMES 1024

struct resume {
	uint64_t address;	  /* in the process */
	struct gp_object *object; /* NULL if it was refused */
	struct uprobe uprobe;
};

struct kernel_resumes {
	const struct kernel_programs *programs;
	struct kernel_probes *probes;
	struct kernel_closer *closer;
	pid_t pid;
	GArray *all; /* struct resume */
	GArray *fds;
};

struct kernel_resumes *kernel_resumes_new(const struct kernel_programs *programs,
					  struct kernel_probes *probes,
					  struct kernel_closer *closer, pid_t pid)
{
	struct kernel_resumes *resumes = g_new(struct kernel_resumes, 1);

	*resumes = (struct kernel_resumes){
		programs, probes, closer, pid, GP_ARRAY_OF(struct resume), GP_ARRAY_OF(int),
	};
	return resumes;
}

void kernel_resumes_free(struct kernel_resumes *resumes)
{
	GP_EACH(const struct resume, resume, resumes->all)
		bpf_map_delete_elem(bpf_map__fd(resumes->programs->bpf->maps.resumes),
				    &(struct resume_key){ resume->address, resumes->pid });
	kernel_close_later(resumes->closer, resumes->fds);
	g_array_unref(resumes->all);
	g_array_unref(resumes->fds);
	g_free(resumes);
}

static bool attach(struct kernel_resumes *resumes, struct gp_object *object, struct uprobe uprobe)
{
	struct uprobe_link link = { resumes->programs->bpf->progs.on_user_site,
				    gp_object_fd(object), .pid = resumes->pid };
	g_autoptr(GArray) uprobes = GP_ARRAY_OF(struct uprobe);
	g_autoptr(gp_error) error = NULL;

	g_array_append_val(uprobes, uprobe);
	error = kernel_attach_uprobes(resumes->programs, &link, uprobes, resumes->fds);
	return !error;
}

bool kernel_probe_resume(struct kernel_resumes *resumes, uint64_t address, struct gp_object *object,
			 uint64_t file_offset)
{
	int answers = bpf_map__fd(resumes->programs->bpf->maps.resumes);
	struct resume_key key = { address, resumes->pid };
	struct resume resume = { address };
	uint32_t answer;

	/* Several threads may have asked. */
	if (bpf_map_lookup_elem(answers, &key, &answer) == 0)
		return answer == RESUME_PROBED;
	/* The address came off the target's stack, so it is believed only if it follows a call. */
	if (object && resumes->fds->len < MAX_RESUMES &&
	    kernel_probe_return_address(resumes->probes, object, file_offset, &resume.uprobe) &&
	    attach(resumes, object, resume.uprobe))
		resume.object = object;
	answer = resume.object ? RESUME_PROBED : RESUME_REFUSED;
	if (bpf_map_update_elem(answers, &key, &answer, BPF_ANY) == 0)
		g_array_append_val(resumes->all, resume);
	return resume.object;
}

void kernel_list_resumes(const struct kernel_resumes *resumes, const struct gp_object *object,
			 GArray *uprobes)
{
	GP_EACH(const struct resume, resume, resumes->all)
		if (resume->object == object)
			g_array_append_vals(uprobes, &resume->uprobe, 1);
}
