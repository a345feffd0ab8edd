#include "engine/kernel/reader.h"

#include "engine/kernel/reader.skel.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <unistd.h>

struct gp_uncore_reader {
	struct reader_bpf *bpf;
	GArray *fds; /* int */
};

static struct gp_error *put(struct bpf_map *map, uint32_t key, const void *value)
{
	if (bpf_map_update_elem(bpf_map__fd(map), &key, value, BPF_ANY))
		return gp_error_errno(errno, NULL, "cannot prepare the reading of uncore counters");
	return NULL;
}

struct gp_error *gp_uncore_reader_new(int next, struct gp_uncore_reader **out)
{
	g_autoptr(gp_uncore_reader) reader = g_new0(struct gp_uncore_reader, 1);
	unsigned cpus = libbpf_num_possible_cpus();

	libbpf_set_print(NULL);
	reader->fds = g_array_new(false, false, sizeof(int));
	reader->bpf = reader_bpf__open();
	if (!reader->bpf || bpf_map__set_max_entries(reader->bpf->maps.owned, cpus) ||
	    bpf_map__set_max_entries(reader->bpf->maps.outputs, cpus) ||
	    bpf_map__set_max_entries(reader->bpf->maps.counters, cpus * GP_READER_COUNTERS) ||
	    reader_bpf__load(reader->bpf))
		return gp_error_errno(errno, "it takes root, or CAP_BPF and CAP_PERFMON",
				      "cannot load the program that reads uncore counters");
	if (next >= 0)
		GP_TRY(put(reader->bpf->maps.next, 0, &next));
	*out = g_steal_pointer(&reader);
	return NULL;
}

void gp_uncore_reader_free(struct gp_uncore_reader *reader)
{
	if (!reader)
		return;
	reader_bpf__destroy(reader->bpf);
	for (unsigned i = 0; i < reader->fds->len; i++)
		close(g_array_index(reader->fds, int, i));
	g_array_unref(reader->fds);
	g_free(reader);
}

struct gp_error *gp_uncore_reader_add(struct gp_uncore_reader *reader, const struct gp_event *event,
				      const struct gp_event_part *part, int cpu, unsigned member)
{
	struct gp_owned_counters owned = { 0 };
	struct perf_event_attr attr = part->attr;
	int fd;

	bpf_map_lookup_elem(bpf_map__fd(reader->bpf->maps.owned), &cpu, &owned);
	if (owned.count == GP_READER_COUNTERS)
		return gp_error_new(GP_ERROR_LIMIT, NULL,
				    "a sample can carry at most %d uncore counters",
				    GP_READER_COUNTERS);
	GP_TRY(gp_event_open(event, &attr, -1, cpu, -1, 0, &fd));
	g_array_append_val(reader->fds, fd);
	GP_TRY(put(reader->bpf->maps.counters, cpu * GP_READER_COUNTERS + owned.count, &fd));
	owned.members[owned.count++] = member;
	return put(reader->bpf->maps.owned, cpu, &owned);
}

struct gp_error *gp_uncore_reader_set_output(struct gp_uncore_reader *reader, int cpu, int fd)
{
	return put(reader->bpf->maps.outputs, cpu, &fd);
}

int gp_uncore_reader_program(const struct gp_uncore_reader *reader)
{
	return bpf_program__fd(reader->bpf->progs.read_uncore);
}
