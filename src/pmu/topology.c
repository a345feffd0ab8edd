#include "pmu/topology.h"

#include "linux/sysfs.h"

#include <string.h>
#include <unistd.h>

/* A tree that describes only PMUs leaves the CPUs to the real one. */
static char *cpu_directory(void)
{
	g_autofree char *online = g_strconcat(gp_sysfs_root(), "/devices/system/cpu/online", NULL);

	return access(online, R_OK) == 0 ? g_path_get_dirname(online)
					 : g_strdup("/sys/devices/system/cpu");
}

GArray *gp_cpus_online(void)
{
	g_autofree char *directory = cpu_directory();
	g_autofree char *text = gp_sysfs_read("%s/online", directory);
	GArray *cpus = NULL;

	gp_error_free(gp_cpus_parse(text ? text : "", &cpus));
	if (cpus)
		return cpus;
	cpus = g_array_new(FALSE, FALSE, sizeof(int));
	for (int cpu = 0, count = (int)sysconf(_SC_NPROCESSORS_ONLN); cpu < count; cpu++)
		g_array_append_val(cpus, cpu);
	return cpus;
}

static bool parse_range(const char *text, guint64 *first, guint64 *last)
{
	g_auto(GStrv) ends = g_strsplit(text, "-", 2);

	return ends[0] &&
	       g_ascii_string_to_unsigned(g_strstrip(ends[0]), 10, 0, GP_MAX_CPUS - 1, first,
					  NULL) &&
	       g_ascii_string_to_unsigned(g_strstrip(ends[ends[1] ? 1 : 0]), 10, *first,
					  GP_MAX_CPUS - 1, last, NULL);
}

struct gp_error *gp_cpus_parse(const char *text, GArray **out)
{
	g_auto(GStrv) ranges = g_strsplit(*text ? text : ",", ",", -1);
	bool chosen[GP_MAX_CPUS] = { 0 };

	for (char **range = ranges; *range; range++) {
		guint64 first, last;

		if (!parse_range(*range, &first, &last))
			return gp_error_new(GP_ERROR_USAGE, "write CPUs as in 0-3,8",
					    "'%s' is not a list of CPUs below %d", text,
					    GP_MAX_CPUS);
		memset(&chosen[first], true, last - first + 1);
	}
	*out = g_array_new(FALSE, FALSE, sizeof(int));
	for (int cpu = 0; cpu < GP_MAX_CPUS; cpu++)
		if (chosen[cpu])
			g_array_append_val(*out, cpu);
	return NULL;
}

char *gp_cpus_text(const GArray *cpus)
{
	GString *text = g_string_new(NULL);

	for (unsigned i = 0; i < cpus->len; i++) {
		int first = g_array_index(cpus, int, i);
		int last = first;

		for (; i + 1 < cpus->len && g_array_index(cpus, int, i + 1) == last + 1; i++)
			last++;
		g_string_append_printf(text, "%s%d", text->len ? "," : "", first);
		if (last > first)
			g_string_append_printf(text, "-%d", last);
	}
	return g_string_free(text, FALSE);
}

static int by_number(const void *a, const void *b)
{
	return *(const int *)a - *(const int *)b;
}

bool gp_cpus_have(const GArray *cpus, int cpu)
{
	return cpus->len && bsearch(&cpu, cpus->data, cpus->len, sizeof(int), by_number);
}

GArray *gp_cpus_common(const GArray *a, const GArray *b)
{
	GArray *common = g_array_new(FALSE, FALSE, sizeof(int));

	for (unsigned i = 0; i < a->len; i++)
		if (gp_cpus_have(b, g_array_index(a, int, i)))
			g_array_append_val(common, g_array_index(a, int, i));
	return common;
}

/* The number that a CPU's file starts with; -1, as sysfs itself says, where it is not known. */
static int number_in(const char *directory, int cpu, const char *file)
{
	g_autofree char *text = gp_sysfs_read("%s/cpu%d/%s", directory, cpu, file);

	return text ? (int)strtol(text, NULL, 10) : -1;
}

struct gp_cpu_place gp_cpu_place(int cpu)
{
	g_autofree char *directory = cpu_directory();
	int socket = number_in(directory, cpu, "topology/physical_package_id");
	int die = number_in(directory, cpu, "topology/die_id");
	int core = number_in(directory, cpu, "topology/core_id");

	return (struct gp_cpu_place){
		.socket = MAX(socket, 0),
		.die = MAX(die, 0),
		.core = core < 0 ? cpu : core,
		.cache = number_in(directory, cpu, "cache/index3/shared_cpu_list"),
		.known = socket >= 0,
	};
}
