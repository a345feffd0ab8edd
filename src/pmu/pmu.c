#include "pmu/pmu.h"

#include "base/text.h"
#include "linux/sysfs.h"
#include "pmu/builtin.h"
#include "pmu/topology.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

static const struct {
	const char *glob;
	enum gp_pmu_role role;
} known_roles[] = {
	{ "cpu", GP_PMU_CORE },		 { "ibs_*", GP_PMU_SAMPLER },
	{ "arm_spe*", GP_PMU_SAMPLER },	 { "intel_pt", GP_PMU_SAMPLER },
	{ "intel_bts", GP_PMU_SAMPLER }, { "cs_etm", GP_PMU_SAMPLER },
	{ "[ku]probe", GP_PMU_PROBE },
};

static void free_pmu(void *data)
{
	struct gp_pmu *pmu = data;

	g_free(pmu->name);
	g_free(pmu->family);
	g_free(pmu->directory);
	g_array_unref(pmu->cpus);
	g_free(pmu);
}

static char *family_of(const char *name)
{
	const char *suffix = strrchr(name, '_');
	size_t length = suffix ? strlen(suffix + 1) : 0;
	/* Some instances are named by their address; "amd_df" is not. */
	const char *digits = length > 2 ? "0123456789abcdef" : G_CSET_DIGITS;

	if (length && strspn(suffix + 1, digits) == length)
		return g_strndup(name, (size_t)(suffix - name));
	return g_strdup(name);
}

static GArray *cpus_in(const char *directory, const char *file)
{
	g_autofree char *text = gp_sysfs_read("%s/%s", directory, file);
	GArray *cpus = NULL;

	if (!text)
		return NULL;
	gp_error_free(gp_cpus_parse(text, &cpus));
	return cpus ? cpus : g_array_new(FALSE, FALSE, sizeof(int));
}

static struct gp_pmu *load_pmu(const char *root, const char *name, GArray *online)
{
	g_autofree char *type = gp_sysfs_read("%s/%s/type", root, name);
	struct gp_pmu *pmu;

	if (!type)
		return NULL;
	pmu = g_new0(struct gp_pmu, 1);
	pmu->name = g_strdup(name);
	pmu->family = family_of(name);
	pmu->directory = g_build_filename(root, name, NULL);
	pmu->type = (uint32_t)strtoul(type, NULL, 10);
	pmu->role = GP_PMU_CORE;
	pmu->cpus = cpus_in(pmu->directory, "cpus");
	if (!pmu->cpus) {
		pmu->role = GP_PMU_UNCORE;
		pmu->cpus = cpus_in(pmu->directory, "cpumask");
	}
	if (!pmu->cpus) {
		pmu->role = GP_PMU_OTHER;
		pmu->cpus = g_array_ref(online);
	}
	for (size_t i = 0; i < G_N_ELEMENTS(known_roles); i++)
		if (fnmatch(known_roles[i].glob, name, 0) == 0)
			pmu->role = known_roles[i].role;
	return pmu;
}

/*
 * Some kernels name a CPU of every die of an AMD processor as an owner of the package's one energy
 * counter. Only Intel has packages with a counter for each die.
 */
static void drop_false_owners(struct gp_pmu *pmu, bool per_die)
{
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);

	for (unsigned i = 0; i < pmu->cpus->len;) {
		struct gp_cpu_place place = gp_cpu_place(g_array_index(pmu->cpus, int, i));
		unsigned domain = (unsigned)place.socket << 16 | (per_die ? place.die : 0);

		if (place.known && !g_hash_table_add(seen, GUINT_TO_POINTER(domain)))
			g_array_remove_index(pmu->cpus, i);
		else
			i++;
	}
}

GPtrArray *gp_pmus_load(void)
{
	g_autofree char *root = g_strconcat(gp_sysfs_root(), "/bus/event_source/devices", NULL);
	g_autoptr(GPtrArray) names = gp_sysfs_list("%s", root);
	g_autoptr(GArray) online = gp_cpus_online();
	GPtrArray *pmus = g_ptr_array_new_with_free_func(free_pmu);
	struct gp_pmu *power = NULL;
	bool is_intel = false;

	for (unsigned i = 0; i < names->len; i++) {
		struct gp_pmu *pmu = load_pmu(root, names->pdata[i], online);

		if (!pmu)
			continue;
		g_ptr_array_add(pmus, pmu);
		is_intel |= g_str_has_prefix(pmu->name, "uncore_");
		if (g_str_equal(pmu->name, "power") && pmu->role == GP_PMU_UNCORE)
			power = pmu;
	}
	if (power)
		drop_false_owners(power, is_intel);
	return pmus;
}

static bool is_called(const char *pattern, const char *name)
{
	return fnmatch(pattern, name, FNM_CASEFOLD) == 0 ||
	       (g_str_has_prefix(name, "uncore_") &&
		fnmatch(pattern, name + strlen("uncore_"), FNM_CASEFOLD) == 0);
}

GPtrArray *gp_pmus_named(const GPtrArray *pmus, const char *name)
{
	GPtrArray *found = g_ptr_array_new();

	for (unsigned i = 0; i < pmus->len; i++) {
		struct gp_pmu *pmu = pmus->pdata[i];

		if (is_called(name, pmu->name) || is_called(name, pmu->family))
			g_ptr_array_add(found, pmu);
	}
	return found;
}

GPtrArray *gp_pmus_of_role(const GPtrArray *pmus, enum gp_pmu_role role)
{
	GPtrArray *found = g_ptr_array_new();

	for (unsigned i = 0; i < pmus->len; i++) {
		struct gp_pmu *pmu = pmus->pdata[i];

		if (pmu->role == role && pmu->cpus->len)
			g_ptr_array_add(found, pmu);
	}
	return found;
}

GPtrArray *gp_pmu_aliases(const struct gp_pmu *pmu)
{
	static const char *const details[] = { ".scale", ".unit", ".per-pkg", ".snapshot", NULL };
	GPtrArray *names = gp_sysfs_list("%s/events", pmu->directory);

	for (unsigned i = names->len; i-- > 0;) {
		const char *suffix = strrchr(names->pdata[i], '.');

		if (suffix && g_strv_contains(details, suffix))
			g_ptr_array_remove_index(names, i);
	}
	return names;
}

/* Names are looked up in the listing, so that case is free and none can leave the directory. */
static char *spelling_in(GPtrArray *listing, const char *name)
{
	g_autoptr(GPtrArray) names = listing;

	for (unsigned i = 0; i < names->len; i++)
		if (g_ascii_strcasecmp(names->pdata[i], name) == 0)
			return g_strdup(names->pdata[i]);
	return NULL;
}

static char *read_format(const struct gp_pmu *pmu, const char *name)
{
	g_autofree char *file = spelling_in(gp_sysfs_list("%s/format", pmu->directory), name);

	return file ? gp_sysfs_read("%s/format/%s", pmu->directory, file) : NULL;
}

bool gp_pmu_has_alias(const struct gp_pmu *pmu, const char *name)
{
	g_autofree char *file = spelling_in(gp_pmu_aliases(pmu), name);

	return file != NULL;
}

bool gp_pmu_has_format(const struct gp_pmu *pmu, const char *name)
{
	g_autofree char *format = read_format(pmu, name);

	return format != NULL;
}

static int config_word(const char *name)
{
	static const char *const words[] = { "config", "config1", "config2", "config3" };

	for (int i = 0; i < (int)G_N_ELEMENTS(words); i++)
		if (g_ascii_strcasecmp(name, words[i]) == 0)
			return i;
	return -1;
}

int gp_term_config_word(const struct gp_event_term *term)
{
	return config_word(term->name);
}

/* Spreads `value`, low bits first, over the bits that a format such as "config:0-7,32-35" names. */
static struct gp_error *deposit(const char *name, const char *format, uint64_t value,
				struct gp_encoding *encoding)
{
	g_auto(GStrv) halves = g_strsplit(format, ":", 2);
	int word = halves[0] && halves[1] ? config_word(halves[0]) : -1;
	g_autoptr(GArray) bits = NULL;

	if (word >= 0)
		gp_error_free(gp_cpus_parse(halves[1], &bits));
	if (!bits || g_array_index(bits, int, bits->len - 1) > 63)
		return gp_error_new(GP_ERROR_FORMAT, NULL,
				    "cannot read the format '%s' of term '%s'", format, name);
	if (bits->len < 64 && value >> bits->len)
		return gp_error_new(
			GP_ERROR_USAGE, NULL, "'%s' has %u bit%s: its largest value is %" PRIu64,
			name, bits->len, bits->len == 1 ? "" : "s", (UINT64_C(1) << bits->len) - 1);
	for (unsigned i = 0; i < bits->len; i++) {
		int bit = g_array_index(bits, int, i);

		encoding->config[word] &= ~(UINT64_C(1) << bit);
		encoding->config[word] |= (value >> i & 1) << bit;
	}
	return NULL;
}

static struct gp_error *unknown_term(const struct gp_pmu *pmu, const struct gp_event_term *term)
{
	g_autoptr(GPtrArray) formats = gp_sysfs_list("%s/format", pmu->directory);
	g_autoptr(GPtrArray) aliases = gp_pmu_aliases(pmu);
	g_autoptr(gp_nearest) nearest = gp_nearest_new(term->name);
	g_autoptr(GString) all = g_string_new("its terms are");
	g_autofree char *hint = NULL;

	for (unsigned i = 0; i < formats->len; i++) {
		gp_nearest_offer(nearest, formats->pdata[i], NULL);
		g_string_append_printf(all, " %s,", (char *)formats->pdata[i]);
	}
	g_string_append(all, " config, config1 and config2");
	for (unsigned i = 0; i < aliases->len; i++)
		gp_nearest_offer(nearest, aliases->pdata[i], NULL);
	hint = gp_nearest_hint(nearest);
	return gp_error_new(GP_ERROR_USAGE, hint ? hint : all->str,
			    "PMU '%s' has no term or event '%s'", pmu->name, term->name);
}

static struct gp_error *encode_term(const struct gp_pmu *pmu, const struct gp_event_term *term,
				    struct gp_encoding *encoding)
{
	g_autofree char *format = read_format(pmu, term->name);
	int word = gp_term_config_word(term);
	uint64_t value;

	if (format) {
		GP_TRY(gp_term_number(term, &value));
		return deposit(term->name, format, value, encoding);
	}
	if (word >= 0)
		return gp_term_number(term, &encoding->config[word]);
	if (gp_term_is(term, "period"))
		return gp_term_number(term, &encoding->period);
	if (!term->value && gp_raw_event(term->name, &encoding->config[0]))
		return NULL;
	return unknown_term(pmu, term);
}

static bool has_term(const GPtrArray *terms, const char *name)
{
	for (unsigned i = 0; i < terms->len; i++)
		if (gp_term_is(terms->pdata[i], name))
			return true;
	return false;
}

static struct gp_error *read_scale(const struct gp_pmu *pmu, const char *alias,
				   struct gp_encoding *encoding)
{
	g_autofree char *scale = gp_sysfs_read("%s/events/%s.scale", pmu->directory, alias);
	g_autofree char *unit = gp_sysfs_read("%s/events/%s.unit", pmu->directory, alias);
	char *end = NULL;

	g_strlcpy(encoding->unit, unit ? unit : "", sizeof(encoding->unit));
	encoding->scale = g_ascii_strtod(scale ? scale : "1", &end);
	if (*end || !isfinite(encoding->scale) || encoding->scale <= 0)
		return gp_error_new(GP_ERROR_FORMAT, NULL, "cannot read the scale '%s' of %s/%s/",
				    scale, pmu->name, alias);
	return NULL;
}

static struct gp_error *encode_alias(const struct gp_pmu *pmu, const char *alias,
				     const GPtrArray *given, struct gp_encoding *encoding)
{
	g_autofree char *text = gp_sysfs_read("%s/events/%s", pmu->directory, alias);
	g_auto(GStrv) items = g_strsplit(text ? text : "", ",", -1);

	if (!items[0])
		return gp_error_new(GP_ERROR_FORMAT, NULL, "cannot read the event %s/%s/",
				    pmu->name, alias);
	for (char **item = items; *item; item++) {
		g_auto(GStrv) halves = g_strsplit(**item ? *item : "=", "=", 2);
		struct gp_event_term term = { g_strstrip(halves[0]), halves[1] };

		if (g_strcmp0(term.value, "?") != 0)
			GP_TRY(encode_term(pmu, &term, encoding));
		else if (!has_term(given, term.name))
			return gp_error_new(GP_ERROR_USAGE, NULL, "%s/%s/ needs a value for '%s'",
					    pmu->name, alias, term.name);
	}
	return read_scale(pmu, alias, encoding);
}

/* The alias that a term names, bare or as event=ALIAS; or NULL. */
static char *alias_of(const struct gp_pmu *pmu, const struct gp_event_term *term)
{
	if (term->value ? !gp_term_is(term, "event") : gp_pmu_has_format(pmu, term->name))
		return NULL;
	return spelling_in(gp_pmu_aliases(pmu), term->value ? term->value : term->name);
}

struct gp_error *gp_pmu_encode(const struct gp_pmu *pmu, const GPtrArray *terms,
			       struct gp_encoding *encoding, const struct gp_event_term **culprit)
{
	const struct gp_event_term *alias_term = NULL;

	for (unsigned i = 0; i < terms->len; i++) {
		g_autofree char *alias = alias_of(pmu, terms->pdata[i]);

		*culprit = terms->pdata[i];
		if (!alias)
			continue;
		if (alias_term)
			return gp_error_new(GP_ERROR_USAGE, "write each as PMU/EVENT/",
					    "two events are named between one pair of slashes");
		alias_term = *culprit;
		GP_TRY(encode_alias(pmu, alias, terms, encoding));
	}
	for (unsigned i = 0; i < terms->len; i++) {
		*culprit = terms->pdata[i];
		if (*culprit != alias_term)
			GP_TRY(encode_term(pmu, *culprit, encoding));
	}
	return NULL;
}
