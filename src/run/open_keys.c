#include "run/open_keys.h"

#define FIRST_CHAINS 256
/* The target may be waiting while the table grows, so it last grows while it is small. */
#define GROWTH 16

static struct gp_open_key **chain_of(const struct gp_open_keys *keys, uint64_t key, uint32_t gate,
				     uint32_t pid)
{
	uint64_t hash = (key ^ (uint64_t)pid << 40 ^ gate) * 0x9e3779b97f4a7c15;

	return &keys->chains[hash >> (64 - __builtin_ctzll(keys->n_chains))];
}

static void grow(struct gp_open_keys *keys)
{
	size_t n_chains = MAX(GROWTH * keys->n_chains, FIRST_CHAINS), count = keys->count;
	struct gp_open_key *list = gp_open_keys_clear(keys);

	*keys = (struct gp_open_keys){ g_new0(struct gp_open_key *, n_chains), n_chains, count };
	for (struct gp_open_key *next; list; list = next) {
		struct gp_open_key **chain = chain_of(keys, list->key, list->gate, list->pid);

		next = list->next;
		list->next = *chain;
		*chain = list;
	}
}

struct gp_open_key **gp_open_keys_find(struct gp_open_keys *keys, uint64_t key, uint32_t gate,
				       uint32_t pid)
{
	struct gp_open_key **link;

	if (!keys->chains)
		grow(keys);
	link = chain_of(keys, key, gate, pid);
	while (*link && ((*link)->key != key || (*link)->gate != gate || (*link)->pid != pid))
		link = &(*link)->next;
	return link;
}

void gp_open_keys_add(struct gp_open_keys *keys, struct gp_open_key **link,
		      struct gp_open_key *added)
{
	added->next = NULL;
	*link = added;
	if (++keys->count > keys->n_chains)
		grow(keys);
}

struct gp_open_key *gp_open_keys_remove(struct gp_open_keys *keys, struct gp_open_key **link)
{
	struct gp_open_key *removed = *link;

	*link = removed->next;
	keys->count--;
	return removed;
}

struct gp_open_key *gp_open_keys_clear(struct gp_open_keys *keys)
{
	struct gp_open_key *list = NULL;

	for (size_t i = 0; i < keys->n_chains; i++) {
		for (struct gp_open_key *key = keys->chains[i], *next; key; key = next) {
			next = key->next;
			key->next = list;
			list = key;
		}
	}
	g_free(keys->chains);
	*keys = (struct gp_open_keys){ 0 };
	return list;
}
