/* An event's life: making, opening and explaining why the kernel would not. */
#include "pmu/event.h"

#include "linux/sysfs.h"
#include "pmu/topology.h"

#include <errno.h>
#include <linux/capability.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static void clear_part(void *data)
{
	struct gp_event_part *part = data;

	g_free(part->pmu);
	g_array_unref(part->cpus);
}

struct gp_event *gp_event_new(const char *name, enum gp_event_kind kind)
{
	struct gp_event *event = g_new0(struct gp_event, 1);

	event->name = g_strdup(name);
	event->text = g_strdup(name);
	event->kind = kind;
	event->parts = g_array_new(FALSE, TRUE, sizeof(struct gp_event_part));
	g_array_set_clear_func(event->parts, clear_part);
	event->unit = g_strdup(kind == GP_EVENT_DURATION || kind == GP_EVENT_CLOCK ? "ns" : "");
	event->scale = 1;
	event->group = -1;
	return event;
}

void gp_event_free(struct gp_event *event)
{
	if (!event)
		return;
	g_free(event->name);
	g_free(event->text);
	g_array_unref(event->parts);
	g_free(event->tracepoint);
	g_free(event->unit);
	g_free(event->missing);
	g_free(event->filter);
	g_free(event->gate);
	g_free(event->thread);
	g_free(event->call_graph);
	g_free(event);
}

bool gp_event_counts_user_faults(const struct gp_event *event)
{
	const struct perf_event_attr *attr =
		event->parts->len ? &gp_event_part(event, 0)->attr : NULL;

	return attr && attr->type == PERF_TYPE_SOFTWARE && !attr->exclude_user &&
	       (attr->config == PERF_COUNT_SW_PAGE_FAULTS ||
		attr->config == PERF_COUNT_SW_PAGE_FAULTS_MIN);
}

const struct gp_event_part *gp_event_part_on(const struct gp_event *event, int cpu)
{
	for (unsigned i = 0; i < event->parts->len; i++)
		if (gp_cpus_have(gp_event_part(event, i)->cpus, cpu))
			return gp_event_part(event, i);
	return NULL;
}

static int open_with_config3(const struct perf_event_attr *attr, uint64_t config3, pid_t pid,
			     int cpu, int group_fd, unsigned long flags)
{
	enum {
		CONFIG3 = PERF_ATTR_SIZE_VER7 / sizeof(uint64_t)
	};
	union {
		struct perf_event_attr attr;
		uint64_t words[CONFIG3 + 1];
	} wide = { .attr = *attr };
	long fd;

	wide.attr.size = sizeof(wide);
	wide.words[CONFIG3] = config3;
	fd = syscall(SYS_perf_event_open, &wide, pid, cpu, group_fd, flags | PERF_FLAG_FD_CLOEXEC);
	return fd < 0 ? -errno : (int)fd;
}

int gp_perf_open(const struct perf_event_attr *attr, pid_t pid, int cpu, int group_fd,
		 unsigned long flags)
{
	return open_with_config3(attr, 0, pid, cpu, group_fd, flags);
}

int gp_event_try_open(const struct gp_event *event, const struct perf_event_attr *attr, pid_t pid,
		      int cpu, int group_fd, unsigned long flags)
{
	int fd = open_with_config3(attr, event->config3, pid, cpu, group_fd, flags);
	struct perf_event_attr plain = *attr;

	/* Guests are left out by default, as in perf, and not every PMU can tell them apart. */
	if ((fd != -EINVAL && fd != -EOPNOTSUPP) || !attr->exclude_guest || event->names_guest)
		return fd;
	plain.exclude_guest = 0;
	return open_with_config3(&plain, event->config3, pid, cpu, group_fd, flags);
}

static struct gp_error *forbidden(const struct perf_event_attr *attr, bool whole_cpu)
{
	int paranoia = gp_perf_paranoia();
	int needed = whole_cpu ? 0 : 1 + attr->exclude_kernel;
	g_autofree char *remedy =
		g_strdup_printf("run as root or with %s, or 'sysctl kernel.perf_event_paranoid=%d'",
				gp_perf_capability(), needed);

	if (paranoia > needed && (paranoia > 2 || !gp_has_capability(CAP_PERFMON)) &&
	    !gp_has_capability(CAP_SYS_ADMIN))
		return gp_error_new(GP_ERROR_PERMISSION, remedy,
				    "this user may not count %s (perf_event_paranoid is %d)",
				    whole_cpu	  ? "whole CPUs"
				    : needed == 1 ? "in the kernel"
						  : "events",
				    paranoia);
	return gp_error_new(
		GP_ERROR_PERMISSION,
		"run as root or with CAP_PERFMON; a container must allow perf_event_open",
		"perf events are barred here%s",
		whole_cpu ? "" : ", or the process is another user's");
}

static struct gp_error *unsupported(const struct gp_event *event,
				    const struct perf_event_attr *attr, int number, bool whole_cpu)
{
	bool excludes = attr->exclude_user || attr->exclude_kernel;
	const char *remedy = "see 'gateprof list events'";
	const char *cause = "this machine cannot count it";

	if (event->parts->len && gp_event_part(event, 0)->lacks_pmu) {
		cause = "this machine exposes no hardware counters";
		remedy = "a virtual machine must be given a PMU; task-clock needs none";
#ifdef __x86_64__
		if (attr->type == PERF_TYPE_HARDWARE &&
		    (attr->config == PERF_COUNT_HW_INSTRUCTIONS ||
		     attr->config == PERF_COUNT_HW_BRANCH_INSTRUCTIONS))
			remedy = "a virtual machine must be given a PMU; inside gates, "
				 "soft-instructions and soft-branches need none";
#endif
	} else if (event->parts->len && gp_part_uses_ibs(gp_event_part(event, 0), attr) &&
		   number == EINVAL && !excludes && !whole_cpu) {
		cause = "IBS refuses it; before Linux 6.2 it samples only whole CPUs";
		remedy = "add -a";
	} else if (attr->precise_ip && number != ENOENT) {
		cause = "this machine cannot make it that precise";
		remedy = "drop a 'p', or let ':P' choose";
	} else if (attr->type == PERF_TYPE_BREAKPOINT) {
		cause = "the CPU has no such breakpoint";
		remedy = "align the address to the length; x86 cannot watch reads alone";
	} else if (excludes && number == EINVAL && event->kind >= GP_EVENT_CORE) {
		cause = "its PMU cannot tell user from kernel, or refuses the encoding";
		remedy = "drop ':u' and ':k'";
	} else if (attr->sample_period && number != ENOENT) {
		cause = "the kernel will not sample it in this way";
	} else if (number == EINVAL) {
		cause = "the kernel refuses its encoding";
	}
	return gp_error_new(GP_ERROR_UNSUPPORTED, remedy, "%s", cause);
}

struct gp_error *gp_event_explain(const struct gp_event *event, const struct perf_event_attr *attr,
				  int number, bool whole_cpu)
{
	switch (number) {
	case EACCES:
	case EPERM:
		if (number == EPERM && attr->sample_type & PERF_SAMPLE_REGS_INTR)
			return gp_error_new(GP_ERROR_PERMISSION, "use --user-regs",
					    "a kernel that is locked down refuses --intr-regs");
		return forbidden(attr, whole_cpu);
	case ENOSYS:
		return gp_error_new(GP_ERROR_UNSUPPORTED, "see 'gateprof doctor'",
				    "perf events are barred here, or not in this kernel");
	case ENOENT:
	case ENODEV:
	case ENXIO:
	case EOPNOTSUPP:
	case EINVAL:
		return unsupported(event, attr, number, whole_cpu);
	case ENODATA:
		return gp_error_new(
			GP_ERROR_UNSUPPORTED, "use --mem, or write '{mem-loads-aux,mem-loads:P}'",
			"this CPU tells where a load found its data only behind mem-loads-aux");
	case ENOSPC:
		return gp_error_new(GP_ERROR_LIMIT, "watch fewer addresses at once",
				    "the CPU has no breakpoint register left");
	case EBUSY:
		return gp_error_new(GP_ERROR_SYSTEM, "stop the other profiler",
				    "another program holds its PMU");
	case EMFILE:
		return gp_error_new(GP_ERROR_LIMIT, "raise 'ulimit -n', or name fewer events",
				    "too many open files");
	default:
		return gp_error_errno(number, NULL, "perf_event_open");
	}
}

static struct gp_error *set_filter(const struct gp_event *event, int fd)
{
	if (!event->filter || ioctl(fd, PERF_EVENT_IOC_SET_FILTER, event->filter) == 0)
		return NULL;
	close(fd);
	return gp_error_new(GP_ERROR_USAGE, "a filter compares the event's fields, as in 'fd == 1'",
			    "the kernel refuses the filter '%s' for '%s'", event->filter,
			    event->name);
}

struct gp_error *gp_event_open(const struct gp_event *event, const struct perf_event_attr *attr,
			       pid_t pid, int cpu, int group_fd, unsigned long flags, int *fd)
{
	int opened = gp_event_try_open(event, attr, pid, cpu, group_fd, flags);
	bool whole_cpu = pid == -1 || (flags & PERF_FLAG_PID_CGROUP);

	if (opened == -EINVAL && group_fd >= 0)
		return gp_error_new(
			GP_ERROR_UNSUPPORTED,
			"split the group, or mark it ':W' to let it come apart",
			"the kernel cannot run '%s' together with the rest of its group",
			event->name);
	if (opened == -ENOENT && (flags & PERF_FLAG_PID_CGROUP) && event->kind < GP_EVENT_CORE)
		return gp_error_new(GP_ERROR_UNSUPPORTED, "use -p with the group's processes",
				    "this control group has no perf_event controller");
	if (opened < 0)
		return gp_error_prefix(gp_event_explain(event, attr, -opened, whole_cpu),
				       "cannot open '%s'", event->name);
	GP_TRY(set_filter(event, opened));
	*fd = opened;
	return NULL;
}

void gp_event_lacked_by(struct gp_event *event, const char *pmu)
{
	g_autofree char *reason =
		g_strdup_printf("it leaves out the time on %s cores, which cannot count it", pmu);

	event->incomplete = g_intern_string(reason);
}

bool gp_part_uses_ibs(const struct gp_event_part *part, const struct perf_event_attr *attr)
{
	return g_str_has_prefix(part->pmu, "ibs_") || (part->precise_by_ibs && attr->precise_ip);
}
