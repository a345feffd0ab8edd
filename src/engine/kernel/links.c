#include "engine/kernel/links.h"

#include "linux/sysfs.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#define RETURN_PROBE 1

/* The part of union bpf_attr for a uprobe_multi link, which is newer than our headers. */
struct multi_link {
	uint32_t program, target, attach_type, link_flags;
	uint64_t path, offsets, semaphores, cookies;
	uint32_t count, flags, pid, padding;
};

static int create_multi_link(struct multi_link link)
{
	long fd;

	link.attach_type = ATTACH_UPROBE_MULTI;
	fd = syscall(SYS_bpf, BPF_LINK_CREATE, &link, sizeof(link));
	return fd < 0 ? -errno : (int)fd;
}

int kernel_compare_uprobes(const void *a, const void *b)
{
	const struct uprobe *left = a, *right = b;

	return (left->address > right->address) - (left->address < right->address);
}

bool kernel_has_multi_links(void)
{
	const struct bpf_insn nothing[] = {
		{ .code = BPF_ALU64 | BPF_MOV | BPF_K },
		{ .code = BPF_JMP | BPF_EXIT },
	};
	LIBBPF_OPTS(bpf_prog_load_opts, options, .expected_attach_type = ATTACH_UPROBE_MULTI);
	int program = bpf_prog_load(BPF_PROG_TYPE_KPROBE, NULL, "Dual MIT/GPL", nothing,
				    G_N_ELEMENTS(nothing), &options);
	uint64_t offset = 0;
	struct multi_link link = { .program = program,
				   .path = (uintptr_t) "/",
				   .offsets = (uintptr_t)&offset,
				   .count = 1 };
	bool works;

	if (program < 0)
		return false;
	/* "/" is no regular file. */
	works = create_multi_link(link) == -EBADF;
	/* The first kernels with these links took `pid` for one thread; they also took -1. */
	link.pid = -1;
	works = works && create_multi_link(link) == -EINVAL;
	close(program);
	return works;
}

static int pmu_type(const char *name)
{
	g_autofree char *text = gp_sysfs_read("/sys/bus/event_source/devices/%s/type", name);

	return text ? (int)strtol(text, NULL, 10) : -1;
}

/* Returns a descriptor or -errno. The link keeps the event open. */
static int link_event(struct bpf_program *program, struct perf_event_attr attr, pid_t pid, int cpu,
		      uint64_t cookie)
{
	LIBBPF_OPTS(bpf_link_create_opts, options, .perf_event.bpf_cookie = cookie);
	int event, link;

	attr.size = sizeof(attr);
	event = gp_perf_open(&attr, pid, cpu, -1, 0);
	if (event < 0)
		return event;
	link = bpf_link_create(bpf_program__fd(program), event, BPF_PERF_EVENT, &options);
	close(event);
	return link;
}

static struct gp_error *keep_link(int link, GArray *fds, const char *what)
{
	const char *remedy = "see 'gateprof doctor'";

	if (link == -EACCES)
		remedy = "run as root: older kernels want CAP_SYS_ADMIN for a probe";
	if (link < 0)
		return gp_error_errno(-link, remedy, "cannot attach to %s", what);
	g_array_append_val(fds, link);
	return NULL;
}

struct gp_error *kernel_attach_event(struct bpf_program *program, struct perf_event_attr attr,
				     pid_t pid, int cpu, uint64_t cookie, GArray *fds)
{
	return keep_link(link_event(program, attr, pid, cpu, cookie), fds, "an event");
}

struct gp_error *kernel_attach_on_cpus(const struct kernel_programs *programs,
				       struct bpf_program *program, struct perf_event_attr attr,
				       uint64_t cookie, GArray *fds)
{
	GP_EACH(const int, cpu, programs->plan->target.cpus)
		GP_TRY(kernel_attach_event(program, attr, -1, *cpu, cookie, fds));
	return NULL;
}

struct gp_error *kernel_attach_tracepoint(const struct kernel_programs *programs,
					  struct bpf_program *program, uint64_t id, uint64_t cookie,
					  GArray *fds)
{
	struct perf_event_attr attr = { .type = PERF_TYPE_TRACEPOINT, .config = id };

	return kernel_attach_event(program, attr, -1,
				   g_array_index(programs->plan->target.cpus, int, 0), cookie, fds);
}

struct gp_error *kernel_attach_raw(struct bpf_program *program, const char *tracepoint, GArray *fds)
{
	return keep_link(bpf_raw_tracepoint_open(tracepoint, bpf_program__fd(program)), fds,
			 tracepoint);
}

struct gp_error *kernel_attach_kprobe(const struct kernel_programs *programs, const char *function,
				      uint64_t offset, bool at_return, int site, GArray *fds)
{
	struct perf_event_attr attr = {
		.type = pmu_type("kprobe"),
		.config = at_return ? RETURN_PROBE : 0,
		.kprobe_func = (uintptr_t)function,
		.probe_offset = offset,
	};
	int link = link_event(programs->bpf->progs.on_kernel_site, attr, -1, 0, site);

	if (link == -EILSEQ)
		return gp_error_new(GP_ERROR_USAGE,
				    "give the offset of an instruction's first byte",
				    "kernel:%s+%" G_GUINT64_FORMAT " is inside an instruction",
				    function, offset);
	if (link == -EINVAL || link == -EADDRNOTAVAIL)
		return gp_error_new(GP_ERROR_UNSUPPORTED, "try one of its callers",
				    "the kernel does not let kernel:%s+%" G_GUINT64_FORMAT
				    " be probed",
				    function, offset);
	return keep_link(link, fds, function);
}

static int link_many(const struct uprobe_link *link, const char *path, const struct uprobe *uprobes,
		     unsigned count)
{
	g_autofree uint64_t *words = g_new(uint64_t, 3 * (size_t)count);
	uint64_t *offsets = words, *semaphores = offsets + count, *cookies = semaphores + count;

	for (unsigned i = 0; i < count; i++) {
		offsets[i] = uprobes[i].file_offset;
		semaphores[i] = uprobes[i].semaphore_offset;
		cookies[i] = COOKIE(link->pid, link->generation, uprobes[i].site);
	}
	return create_multi_link((struct multi_link){
		.program = bpf_program__fd(link->program),
		.path = (uintptr_t)path,
		.offsets = (uintptr_t)offsets,
		.semaphores = (uintptr_t)semaphores,
		.cookies = (uintptr_t)cookies,
		.count = count,
		.flags = link->at_return ? RETURN_PROBE : 0,
		.pid = link->pid,
	});
}

struct gp_error *kernel_attach_uprobes(const struct kernel_programs *programs,
				       const struct uprobe_link *link, const GArray *uprobes,
				       GArray *fds)
{
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", link->file);
	const struct uprobe *all = (const struct uprobe *)uprobes->data;
	int type;

	if (!uprobes->len)
		return NULL;
	if (programs->multi_links)
		return keep_link(link_many(link, path, all, uprobes->len), fds, "its code");
	type = pmu_type("uprobe");
	for (unsigned i = 0; i < uprobes->len; i++) {
		/* Never `inherit`: the target's forks would then fail. */
		struct perf_event_attr attr = {
			.type = type,
			.config = all[i].semaphore_offset << 32 |
				  (link->at_return ? RETURN_PROBE : 0),
			.uprobe_path = (uintptr_t)path,
			.probe_offset = all[i].file_offset,
		};

		GP_TRY(keep_link(link_event(link->program, attr, link->pid ?: -1,
					    link->pid ? -1 : 0,
					    COOKIE(link->pid, link->generation, all[i].site)),
				 fds, "its code"));
	}
	return NULL;
}
