/*
 * A wait is laid over the history of the thread that ended it, clipped to the wait: what that
 * thread did before or after is not to blame. Where it was itself waiting, its own waker is
 * followed in turn. The links that this gives are added up in a tree.
 */
#include "why/wakers.h"

#include "base/array.h"

#define MAX_HISTORY 8192 /* pieces of one thread */
#define MAX_LINKS 200000
#define MAX_RELAYS 16

/* A thread in an activity, during the waits of the link before it. */
struct link {
	const struct link *before; /* NULL for the waits that are being explained */
	const struct gp_activity *activity;
	struct gp_thread_name thread;
	double ns;
};

struct gp_wakers {
	uint64_t memory_ns;
	GHashTable *histories; /* by tid: a GArray of struct gp_piece */
	GHashTable *links;
};

static unsigned link_hash(const void *data)
{
	const struct link *link = data;

	return ((GPOINTER_TO_SIZE(link->before) * 31 + GPOINTER_TO_SIZE(link->activity)) >> 4) +
	       link->thread.tid;
}

static gboolean link_equal(const void *left, const void *right)
{
	const struct link *a = left, *b = right;

	return a->before == b->before && a->activity == b->activity &&
	       a->thread.tid == b->thread.tid;
}

struct gp_wakers *gp_wakers_new(uint64_t memory_ns)
{
	struct gp_wakers *wakers = g_new(struct gp_wakers, 1);

	*wakers = (struct gp_wakers){
		memory_ns, g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref),
		g_hash_table_new_full(link_hash, link_equal, g_free, NULL)
	};
	return wakers;
}

void gp_wakers_free(struct gp_wakers *wakers)
{
	g_hash_table_unref(wakers->histories);
	g_hash_table_unref(wakers->links);
	g_free(wakers);
}

void gp_wakers_remember(struct gp_wakers *wakers, int32_t tid, const struct gp_piece *piece)
{
	GArray *history = g_hash_table_lookup(wakers->histories, GINT_TO_POINTER(tid));

	if (!history) {
		history = GP_ARRAY_OF(struct gp_piece);
		g_hash_table_insert(wakers->histories, GINT_TO_POINTER(tid), history);
	}
	g_array_append_val(history, *piece);
	if (history->len >= MAX_HISTORY ||
	    piece->to_ns - g_array_index(history, struct gp_piece, history->len / 2).to_ns >
		    wakers->memory_ns)
		g_array_remove_range(history, 0, history->len / 2);
}

static struct link *add_link(struct gp_wakers *wakers, struct link wanted)
{
	struct link *link = g_hash_table_lookup(wakers->links, &wanted);

	if (link) {
		link->ns += wanted.ns;
	} else if (g_hash_table_size(wakers->links) < MAX_LINKS) {
		link = g_memdup2(&wanted, sizeof(wanted));
		g_hash_table_add(wakers->links, link);
	}
	return link;
}

/* A lock's waker is only its last holder. One that stood in the same queue merely passed it on. */
static bool passed_it_on(const struct gp_piece *wait, const struct gp_piece *own)
{
	const struct gp_activity *a = wait->place->activity, *b = own->place->activity;

	if (!own->other.tid || a->state != GP_BLOCKED || b->state != GP_BLOCKED)
		return false;
	return wait->object ? wait->object == own->object : wait->in_span && own->in_span && a == b;
}

/* `weight` turns the wait's nanoseconds into those that it counts for. */
static void follow(struct gp_wakers *wakers, const struct link *before, const struct gp_piece *wait,
		   double weight, unsigned hop, unsigned relays)
{
	const GArray *history =
		g_hash_table_lookup(wakers->histories, GINT_TO_POINTER(wait->other.tid));
	double unknown_ns = (double)(wait->to_ns - wait->from_ns);

	if (!before || !wait->other.tid || hop == GP_HOPS)
		return;
	for (unsigned i = history ? history->len : 0; i--;) {
		struct gp_piece part = g_array_index(history, struct gp_piece, i);
		double ns;

		if (part.to_ns <= wait->from_ns)
			break;
		part.from_ns = MAX(part.from_ns, wait->from_ns);
		part.to_ns = MIN(part.to_ns, wait->to_ns);
		if (part.to_ns <= part.from_ns)
			continue;
		ns = (double)(part.to_ns - part.from_ns);
		unknown_ns -= ns;
		if (relays < MAX_RELAYS && passed_it_on(wait, &part))
			follow(wakers, before, &part, weight, hop, relays + 1);
		else
			follow(wakers,
			       add_link(wakers, (struct link){ before, part.place->activity,
							       wait->other, ns * weight }),
			       &part, weight, hop + 1, relays);
	}
	if (unknown_ns > 0)
		add_link(wakers, (struct link){ before, NULL, wait->other, unknown_ns * weight });
}

void gp_wakers_follow(struct gp_wakers *wakers, const struct gp_piece *wait)
{
	if (wait->to_ns > wait->from_ns)
		follow(wakers,
		       add_link(wakers,
				(struct link){ NULL, wait->place->activity, .ns = wait->ns }),
		       wait, wait->ns / (double)(wait->to_ns - wait->from_ns), 0, 0);
}

/* Sums of time, by any pointer. */
static GHashTable *sums_new(void)
{
	return g_hash_table_new_full(NULL, NULL, NULL, g_free);
}

static double add_to(GHashTable *sums, const void *key, double ns)
{
	double *sum = g_hash_table_lookup(sums, key);

	if (!sum) {
		sum = g_new0(double, 1);
		g_hash_table_insert(sums, (void *)key, sum);
	}
	return *sum += ns;
}

/* The deepest activity that holds most of the time of the links' main state. */
static const struct gp_activity *main_activity(const GPtrArray *links, double whole_ns)
{
	g_autoptr(GHashTable) sums = sums_new();
	const struct gp_activity *best = NULL;
	double best_ns = whole_ns / 10;

	for (unsigned i = 0; i < links->len; i++) {
		const struct link *link = links->pdata[i];

		for (const struct gp_activity *at = link->activity; at; at = at->parent) {
			double ns = add_to(sums, at, link->ns);

			if (!at->parent && ns > best_ns) {
				best = at;
				best_ns = ns;
			}
		}
	}
	for (unsigned i = 0; best && i < best->children->len;) {
		const struct gp_activity *child = best->children->pdata[i++];

		if (add_to(sums, child, 0) > best_ns / 2) {
			best = child;
			i = 0;
		}
	}
	return best;
}

/* Replaces a set of links by those that follow them on the thread that ended most of their time. */
static bool next_hop(const struct gp_wakers *wakers, GHashTable *chosen, struct gp_hop *hop)
{
	g_autoptr(GHashTable) by_thread = sums_new();
	g_autoptr(GPtrArray) after = g_ptr_array_new();
	double waited_ns = 0, ended_ns = 0, best_ns = 0;
	GHashTableIter next;
	struct link *link;

	g_hash_table_iter_init(&next, wakers->links);
	while (g_hash_table_iter_next(&next, (void **)&link, NULL)) {
		double ns;

		waited_ns += g_hash_table_contains(chosen, link) ? link->ns : 0;
		if (!g_hash_table_contains(chosen, link->before))
			continue;
		g_ptr_array_add(after, link);
		ended_ns += link->ns;
		ns = add_to(by_thread, GINT_TO_POINTER(link->thread.tid), link->ns);
		if (ns > best_ns) {
			best_ns = ns;
			hop->thread = link->thread;
		}
	}
	if (ended_ns <= waited_ns / 3)
		return false;
	for (unsigned i = after->len; i--;)
		if (((struct link *)after->pdata[i])->thread.tid != hop->thread.tid)
			g_ptr_array_remove_index_fast(after, i);
	hop->share = MIN(best_ns / waited_ns, 1);
	hop->activity = main_activity(after, best_ns);
	g_hash_table_remove_all(chosen);
	for (unsigned i = 0; i < after->len; i++)
		if (gp_activity_is_within(((struct link *)after->pdata[i])->activity,
					  hop->activity))
			g_hash_table_add(chosen, after->pdata[i]);
	return true;
}

unsigned gp_wakers_blame(const struct gp_wakers *wakers, const struct gp_activity *cause,
			 struct gp_hop hops[GP_HOPS])
{
	g_autoptr(GHashTable) chosen = g_hash_table_new(NULL, NULL);
	unsigned count = 0;
	GHashTableIter next;
	struct link *link;

	g_hash_table_iter_init(&next, wakers->links);
	while (g_hash_table_iter_next(&next, (void **)&link, NULL))
		if (!link->before && gp_activity_is_within(link->activity, cause))
			g_hash_table_add(chosen, link);
	while (count < GP_HOPS && next_hop(wakers, chosen, &hops[count]))
		count++;
	return count;
}
