#include "why/traits.h"

#include "base/array.h"
#include "base/histogram.h"
#include "format/number.h"

#include <inttypes.h>

#define MAX_VALUES 20000 /* of one feature; a value that most slow spans have comes early */
#define MOMENTS 100
#define MOST 0.6

/* Something that each span has one of. */
struct feature {
	const char *kind;
	char *lead; /* "arg0 = " */
	char *name; /* of a --show value */
	uint64_t spans[GP_SIDES];
	GHashTable *values;			/* text -> uint64_t[GP_SIDES] */
	struct gp_histogram *numbers[GP_SIDES]; /* of those values that are numbers */
};

struct gp_traits {
	GPtrArray *features; /* the thread, the caller, and then the --show values */
	uint64_t first_ns, length_ns;
	uint64_t moments[MOMENTS][GP_SIDES];
};

static void feature_free(void *data)
{
	struct feature *feature = data;

	g_free(feature->lead);
	g_free(feature->name);
	g_hash_table_unref(feature->values);
	gp_histogram_free(feature->numbers[GP_TYPICAL]);
	gp_histogram_free(feature->numbers[GP_SLOW]);
	g_free(feature);
}

static struct feature *add_feature(struct gp_traits *traits, const char *kind, char *lead,
				   const char *name)
{
	struct feature *feature = g_new(struct feature, 1);

	*feature = (struct feature){ kind, lead, g_strdup(name),
				     .values = g_hash_table_new_full(g_str_hash, g_str_equal,
								     g_free, g_free),
				     .numbers = { gp_histogram_new(), gp_histogram_new() } };
	g_ptr_array_add(traits->features, feature);
	return feature;
}

struct gp_traits *gp_traits_new(uint64_t first_ns, uint64_t last_ns)
{
	struct gp_traits *traits = g_new0(struct gp_traits, 1);

	traits->features = g_ptr_array_new_with_free_func(feature_free);
	traits->first_ns = first_ns;
	traits->length_ns = last_ns > first_ns ? last_ns - first_ns : 1;
	add_feature(traits, "thread", g_strdup("on thread "), NULL);
	add_feature(traits, "caller", g_strdup("called by "), NULL);
	return traits;
}

void gp_traits_free(struct gp_traits *traits)
{
	g_ptr_array_unref(traits->features);
	g_free(traits);
}

static void count(struct feature *feature, enum gp_side side, const char *value)
{
	uint64_t *counts = g_hash_table_lookup(feature->values, value);

	feature->spans[side]++;
	if (!counts &&
	    g_hash_table_size(feature->values) < MAX_VALUES * (side == GP_SLOW ? 2 : 1)) {
		counts = g_new0(uint64_t, GP_SIDES);
		g_hash_table_insert(feature->values, g_strdup(value), counts);
	}
	if (counts)
		counts[side]++;
}

static void count_shown(struct gp_traits *traits, enum gp_side side, const struct gp_field *field)
{
	struct feature *feature = NULL;
	char *end;
	uint64_t number = g_ascii_strtoull(field->text, &end, 0);

	for (unsigned i = 0; i < traits->features->len && !feature; i++)
		if (!g_strcmp0(((struct feature *)traits->features->pdata[i])->name, field->name))
			feature = traits->features->pdata[i];
	if (!feature && traits->features->len > 64)
		return;
	if (!feature)
		feature = add_feature(traits, "value", g_strconcat(field->name, " = ", NULL),
				      field->name);
	count(feature, side, field->text);
	if (g_ascii_isdigit(*field->text) && !*end && number <= UINT32_MAX)
		gp_histogram_add(
			feature->numbers[side],
			(struct gp_bucket){ gp_bucket_floor(number, GP_EXACT_COUNTS), 1, number },
			number, number);
}

void gp_traits_add(struct gp_traits *traits, enum gp_side side, const struct gp_recorded_span *span,
		   const char *comm, const char *caller)
{
	double moment = (double)(span->open_ns - traits->first_ns) / (double)traits->length_ns;
	char thread[64];

	g_snprintf(thread, sizeof(thread), "%s[%d]", comm ? comm : "", span->tid);
	count(traits->features->pdata[0], side, thread);
	if (caller)
		count(traits->features->pdata[1], side, caller);
	for (size_t i = 0; i < span->n_shown; i++)
		count_shown(traits, side, &span->shown[i]);
	traits->moments[(int)MIN(moment * MOMENTS, MOMENTS - 1)][side]++;
}

/* Keeps the trait in `best` if it is true of most slow spans and few others, and beats the last. */
static void offer(struct gp_trait *best, const uint64_t counts[GP_SIDES],
		  const uint64_t spans[GP_SIDES], char *text)
{
	double slow = (double)counts[GP_SLOW] / (double)MAX(spans[GP_SLOW], 1);
	double typical = (double)counts[GP_TYPICAL] / (double)MAX(spans[GP_TYPICAL], 1);
	/* How many standard deviations above chance, squared. */
	double surprise = (slow - typical) * (slow - typical) * (double)spans[GP_SLOW] /
			  MAX(typical * (1 - typical), 0.05);

	if (spans[GP_TYPICAL] < 10 || slow < MOST || typical > slow * 0.6 || surprise < 16 ||
	    slow - typical <= best->shares[GP_SLOW] - best->shares[GP_TYPICAL]) {
		g_free(text);
		return;
	}
	g_free(best->text);
	*best = (struct gp_trait){ best->kind, text, { typical, slow } };
}

static uint64_t count_from(const struct gp_histogram *numbers, uint64_t least)
{
	uint64_t sum = 0;

	for (unsigned i = 0; i < numbers->n_buckets; i++)
		if (gp_histogram_bucket(numbers, i)->floor >= least)
			sum += gp_histogram_bucket(numbers, i)->count;
	return sum;
}

static struct gp_trait best_value(const struct feature *feature)
{
	struct gp_trait best = { feature->kind };
	const uint64_t *counts;
	GHashTableIter next;
	const char *value;

	g_hash_table_iter_init(&next, feature->values);
	while (g_hash_table_iter_next(&next, (void **)&value, (void **)&counts))
		if (counts[GP_SLOW])
			offer(&best, counts, feature->spans,
			      g_strconcat(feature->lead, value, NULL));
	if (best.text || !feature->numbers[GP_SLOW]->count)
		return best;

	/* Slow calls often have a size in common, though no one value. */
	uint64_t least = gp_bucket_floor(gp_histogram_quantile(feature->numbers[GP_SLOW], 0.1),
					 GP_EXACT_COUNTS);
	uint64_t large[] = { count_from(feature->numbers[GP_TYPICAL], least),
			     count_from(feature->numbers[GP_SLOW], least) };

	offer(&best, large, feature->spans,
	      g_strdup_printf("%s >= %" PRIu64, feature->name, least));
	return best;
}

static struct gp_trait best_moment(const struct gp_traits *traits)
{
	const uint64_t *spans = ((const struct feature *)traits->features->pdata[0])->spans;
	struct gp_trait best = { "moment" };

	for (unsigned from = 0; from < MOMENTS; from++) {
		uint64_t counts[GP_SIDES] = { 0 };

		for (unsigned to = from; to < MIN(from + MOMENTS / 4, MOMENTS); to++) {
			g_autofree char *start =
				gp_format_time((double)traits->length_ns * from / MOMENTS);
			g_autofree char *end =
				gp_format_time((double)traits->length_ns * (to + 1) / MOMENTS);

			counts[GP_TYPICAL] += traits->moments[to][GP_TYPICAL];
			counts[GP_SLOW] += traits->moments[to][GP_SLOW];
			offer(&best, counts, spans,
			      g_strdup_printf("from %s to %s after the first span", start, end));
		}
	}
	return best;
}

static void clear_trait(void *trait)
{
	g_free(((struct gp_trait *)trait)->text);
}

GArray *gp_traits_find(const struct gp_traits *traits)
{
	GArray *found = GP_ARRAY_OF(struct gp_trait);

	g_array_set_clear_func(found, clear_trait);
	for (unsigned i = 0; i <= traits->features->len; i++) {
		struct gp_trait best = i < traits->features->len
					       ? best_value(traits->features->pdata[i])
					       : best_moment(traits);

		if (best.text)
			g_array_append_val(found, best);
	}
	return found;
}
