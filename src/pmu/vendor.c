#include "pmu/vendor.h"

#include <perfmon/pfmlib_perf_event.h>

static void *initialize(void *unused)
{
	return GINT_TO_POINTER(pfm_initialize() == PFM_SUCCESS);
}

static bool is_ready(void)
{
	static GOnce once = G_ONCE_INIT;

	return g_once(&once, initialize, NULL) != NULL;
}

struct gp_error *gp_vendor_event(const char *name, struct perf_event_attr *attr)
{
	pfm_perf_encode_arg_t request = { .attr = attr, .size = sizeof(request) };
	int status = PFM_ERR_NOTFOUND;

	if (is_ready())
		status = pfm_get_os_event_encoding(name, PFM_PLM0 | PFM_PLM3 | PFM_PLMH,
						   PFM_OS_PERF_EVENT, &request);
	if (status == PFM_SUCCESS)
		return NULL;
	return gp_error_new(status == PFM_ERR_NOTFOUND ? GP_ERROR_NOT_FOUND : GP_ERROR_USAGE,
			    "see 'gateprof list events'", "cannot encode '%s': %s", name,
			    pfm_strerror(status));
}

static void visit_event(int index, const char *prefix,
			void (*visit)(void *, const char *, const char *), void *context)
{
	pfm_event_info_t event = { .size = sizeof(event) };
	g_autofree char *name = NULL;
	bool has_masks = false;

	if (pfm_get_event_info(index, PFM_OS_PERF_EVENT, &event) != PFM_SUCCESS)
		return;
	name = g_strconcat(prefix, event.name, NULL);
	for (int i = 0; i < event.nattrs; i++) {
		pfm_event_attr_info_t mask = { .size = sizeof(mask) };
		g_autofree char *masked = NULL;

		if (pfm_get_event_attr_info(index, i, PFM_OS_PERF_EVENT, &mask) != PFM_SUCCESS ||
		    mask.type != PFM_ATTR_UMASK)
			continue;
		masked = g_strconcat(name, ":", mask.name, NULL);
		visit(context, masked, mask.desc);
		has_masks = true;
	}
	if (!has_masks)
		visit(context, name, event.desc);
}

void gp_vendor_events(void (*visit)(void *context, const char *name, const char *description),
		      void *context)
{
	for (int id = PFM_PMU_NONE; id < PFM_PMU_MAX && is_ready(); id++) {
		pfm_pmu_info_t pmu = { .size = sizeof(pmu) };
		g_autofree char *prefix = NULL;

		if (pfm_get_pmu_info(id, &pmu) != PFM_SUCCESS || !pmu.is_present ||
		    pmu.type == PFM_PMU_TYPE_OS_GENERIC)
			continue;
		prefix = pmu.type == PFM_PMU_TYPE_CORE ? g_strdup("")
						       : g_strconcat(pmu.name, "::", NULL);
		for (int index = pmu.first_event; index != -1; index = pfm_get_event_next(index))
			visit_event(index, prefix, visit, context);
	}
}
