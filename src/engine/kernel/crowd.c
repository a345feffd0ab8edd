#include "engine/kernel/crowd.h"

#include "base/clock.h"
#include "engine/kernel/probes.h"
#include "engine/kernel/stubs.h"

#include <unistd.h>

#define BATCHES 16
#define HITS_IN_BATCH 16
/* Without multi-links, each takes a tenth of a second to close. */
#define FOREIGN_LINKS(programs) ((programs)->multi_links ? 128 : 16)

/* The quickest batch is one that nothing interrupted. */
static double time_hit(void)
{
	uint64_t least_ns = UINT64_MAX;

	for (int batch = 0; batch < BATCHES; batch++) {
		uint64_t start_ns = gp_now_ns(), took_ns;

		for (int i = 0; i < HITS_IN_BATCH; i++)
			gp_stub_emulated();
		took_ns = gp_now_ns() - start_ns;
		least_ns = MIN(least_ns, took_ns);
	}
	return (double)least_ns / HITS_IN_BATCH;
}

static struct gp_error *measure(const struct kernel_programs *programs, pid_t other, GArray *fds,
				double *link_ns)
{
	struct uprobe_link link = { programs->bpf->progs.on_hold_site, .pid = getpid() };
	/* The program returns at once from a site that does not exist. */
	struct uprobe uprobe = { .site = (int)programs->sites.capacity };
	g_autoptr(GArray) own_code = GP_ARRAY_OF(struct gp_mapping);
	g_autoptr(GArray) uprobes = GP_ARRAY_OF(struct uprobe);
	struct gp_object *own;
	double alone_ns;

	GP_TRY(gp_objects_mapped(programs->plan->objects, getpid(), own_code));
	own = kernel_mapped_at(own_code, (uintptr_t)gp_stub_emulated, &uprobe.file_offset);
	if (!own)
		return NULL;
	link.file = gp_object_fd(own);
	g_array_append_val(uprobes, uprobe);
	GP_TRY(kernel_attach_uprobes(programs, &link, uprobes, fds));
	alone_ns = time_hit();
	while (uprobes->len < FOREIGN_LINKS(programs))
		g_array_append_val(uprobes, uprobe);
	link.pid = other;
	GP_TRY(kernel_attach_uprobes(programs, &link, uprobes, fds));
	*link_ns = (time_hit() - alone_ns) / uprobes->len;
	return NULL;
}

double kernel_time_foreign_link(const struct kernel_programs *programs,
				struct kernel_closer *closer, pid_t other)
{
	g_autoptr(GArray) fds = GP_ARRAY_OF(int);
	double link_ns = 0;

	gp_error_free(measure(programs, other, fds, &link_ns));
	kernel_close_later(closer, fds);
	return MAX(link_ns, 0);
}
