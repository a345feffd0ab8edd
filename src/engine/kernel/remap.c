#include "engine/kernel/remap.h"

#include "engine/live_code.h"
#include "linux/proc.h"
#include "symbols/objects.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct remap {
	struct hold_job *job;
	struct gp_live_code *live;
	int memory; /* open for writing */
	struct gp_object *object;
	uint64_t bias;
	bool is_certain; /* the bias is: only then can a page that shows no code be judged */
};

/*
 * `shift` leads from where the code will be to where its copy is. Returns whether there is a copy,
 * whether or not it had a breakpoint.
 */
static bool clean(const struct remap *remap, const struct uprobe *uprobe, uint64_t shift)
{
	struct gp_code_status code =
		gp_live_code_peek(remap->live, remap->object, remap->bias + shift, uprobe->address);
	const uint8_t *original =
		gp_object_bytes(remap->object, uprobe->address, code.breakpoint_size);

	if (!code.remapped || code.state == GP_CODE_ABSENT)
		return false;
	/* After a failure the breakpoint stays, and no page with one counts as the file's. */
	if (code.state == GP_CODE_BREAKPOINT && original)
		(void)!pwrite(remap->memory, original, code.breakpoint_size,
			      (off_t)(remap->bias + shift + uprobe->address));
	return true;
}

static bool is_zero(const uint8_t *bytes, size_t size)
{
	return !bytes[0] && !memcmp(bytes, bytes + 1, size - 1);
}

/*
 * Whether the file's page can take this one's place unnoticed. Around the code, a copy may have
 * zeroes where the file has something else. A blank page that can be written and run is about to
 * get its copy, breakpoints and all, with no later call to hold at: in the file's page they work.
 */
static bool is_as_in_file(const struct remap *remap, const struct mapped_pages *page,
			  const struct gp_segment *segment)
{
	g_autofree uint8_t *live = g_malloc0(2 * page->size);
	uint8_t *stored = live + page->size;

	if (pread(remap->memory, live, page->size, (off_t)page->address) != (ssize_t)page->size ||
	    pread(gp_object_fd(remap->object), stored, page->size, (off_t)page->file_offset) <= 0)
		return false;
	if (remap->is_certain && remap->job->request.hold == HOLD_MAP &&
	    page->protection & PROT_WRITE && is_zero(live, page->size))
		return true;
	for (size_t i = 0; i < page->size; i++)
		if (live[i] != stored[i] &&
		    (live[i] || page->file_offset + i - segment->offset < segment->size))
			return false;
	return true;
}

static bool is_same_file(int fd, int other)
{
	struct stat a, b;

	return !fstat(fd, &a) && !fstat(other, &b) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/* A name by which the process can open the object's very file; or NULL. */
static const char *path_in(pid_t pid, struct gp_object *object)
{
	const char *path = gp_object_real_path(object);
	int by_path = path ? gp_open_as(pid, path) : -1, program = gp_proc_open(pid, "exe", O_PATH);

	if (!is_same_file(by_path, gp_object_fd(object)) ||
	    strlen(path ? path : "") >= HOLD_PATH_BYTES)
		path = is_same_file(program, gp_object_fd(object)) ? "/proc/self/exe" : NULL;
	close(by_path);
	close(program);
	return path;
}

/* A filter that gateprof is not under itself might kill the process for a call of ours. */
static bool may_make_calls(pid_t tid)
{
	struct gp_task_status theirs, ours;

	return gp_proc_status(tid, &theirs) && gp_proc_status(gettid(), &ours) &&
	       theirs.seccomp_mode == ours.seccomp_mode &&
	       theirs.seccomp_filters == ours.seccomp_filters;
}

static void order_page(const struct remap *remap, const struct uprobe *uprobe)
{
	struct map_order *order = &remap->job->order;
	struct mapped_pages *last = order->count ? &order->pages[order->count - 1] : NULL;
	uint64_t size = getpagesize();
	struct mapped_pages page = {
		.address = (remap->bias + uprobe->address) & ~(size - 1),
		.size = size,
		.file_offset = uprobe->file_offset & ~(size - 1),
		.protection =
			gp_live_code_peek(remap->live, remap->object, remap->bias, uprobe->address)
				.protection,
	};

	/* The mprotect() that generated code follows its mmap() with will not be seen. */
	if (!(page.protection & PROT_EXEC || remap->job->request.by_signal) ||
	    !is_as_in_file(remap, &page, gp_object_segment_at(remap->object, uprobe->address)))
		return;
	if (last && last->address + last->size == page.address &&
	    last->file_offset + last->size == page.file_offset &&
	    last->protection == page.protection)
		last->size += size;
	else if (order->count < MAX_ORDERED_RUNS)
		order->pages[order->count++] = page;
}

/* Appends to `copied` the first probe of each page that has a copy. */
static void clean_all(const struct remap *remap, const GArray *uprobes, GArray *copied)
{
	const struct hold_request *request = &remap->job->request;
	bool moves = request->hold == HOLD_MOVE && !remap->job->has_returned;
	uint64_t page_size = getpagesize(), last_page = UINT64_MAX;

	GP_EACH(const struct uprobe, uprobe, uprobes) {
		if (remap->bias + uprobe->address - request->address >= request->size ||
		    !clean(remap, uprobe, moves ? request->source - request->address : 0) ||
		    uprobe->address / page_size == last_page)
			continue;
		last_page = uprobe->address / page_size;
		g_array_append_vals(copied, uprobe, 1);
	}
}

unsigned kernel_follow_remap(struct hold_job *job, struct gp_object *object, const GArray *uprobes)
{
	pid_t tid = (pid_t)job->request.tid;
	g_autoptr(gp_live_code) live = gp_live_code_open(tid);
	g_autoptr(GArray) biases = live ? gp_live_code_biases(live, object) : GP_ARRAY_OF(uint64_t);
	struct remap remap = { job, live, gp_proc_open(tid, "mem", O_RDWR), object };
	bool may_order = job->has_returned && !job->order.count && may_make_calls(tid);
	const char *path = may_order ? path_in(tid, object) : NULL;
	unsigned pages = 0;

	if (path)
		g_strlcpy(job->order.path, path, sizeof(job->order.path));
	GP_EACH(const uint64_t, bias, biases) {
		g_autoptr(GArray) copied = GP_ARRAY_OF(struct uprobe);

		remap.bias = *bias;
		remap.is_certain = biases->len == 1;
		clean_all(&remap, uprobes, copied);
		pages += copied->len;
		GP_EACH(const struct uprobe, uprobe, copied)
			if (path)
				order_page(&remap, uprobe);
	}
	close(remap.memory);
	return pages;
}
