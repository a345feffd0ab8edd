#include "why/wall.h"

#include <string.h>

#define SLICES 4096
#define FINEST_NS 4000000 /* several samples long */

struct slice {
	double running_ns, claims;
};

struct gp_wall {
	uint64_t start_ns, slice_ns;
	struct slice slices[SLICES];
};

struct gp_wall *gp_wall_new(void)
{
	return g_new0(struct gp_wall, 1);
}

void gp_wall_free(struct gp_wall *wall)
{
	g_free(wall);
}

/* How strong a claim the wait has on a moment at which no thread runs. */
static double claim_of(const struct gp_wait *wait)
{
	double claim = wait->for_thread ? 0.001 : 1;

	return wait->unended ? claim / 20 : claim;
}

static void coarsen(struct gp_wall *wall)
{
	for (size_t i = 0; i < SLICES / 2; i++)
		wall->slices[i] = (struct slice){
			wall->slices[2 * i].running_ns + wall->slices[2 * i + 1].running_ns,
			wall->slices[2 * i].claims + wall->slices[2 * i + 1].claims
		};
	memset(wall->slices + SLICES / 2, 0, sizeof(wall->slices) / 2);
	wall->slice_ns *= 2;
}

static size_t slice_at(const struct gp_wall *wall, uint64_t time_ns)
{
	return (MAX(time_ns, wall->start_ns) - wall->start_ns) / wall->slice_ns;
}

static double overlap_ns(const struct gp_wall *wall, size_t slice, uint64_t from_ns, uint64_t to_ns)
{
	double start_ns = (double)wall->start_ns + (double)slice * (double)wall->slice_ns;

	return MAX(MIN((double)to_ns, start_ns + (double)wall->slice_ns) -
			   MAX((double)from_ns, start_ns),
		   0);
}

void gp_wall_add(struct gp_wall *wall, uint64_t from_ns, uint64_t to_ns, const struct gp_wait *wait)
{
	/* Waits are told of as they end, so some began before the first stretch that is added. */
	if (!wall->slice_ns) {
		wall->slice_ns = FINEST_NS;
		wall->start_ns = from_ns - MIN(from_ns, (uint64_t)FINEST_NS * SLICES / 8);
	}
	while (slice_at(wall, to_ns) >= SLICES)
		coarsen(wall);
	for (size_t i = slice_at(wall, from_ns); i <= slice_at(wall, to_ns); i++) {
		if (wait)
			wall->slices[i].claims +=
				claim_of(wait) * overlap_ns(wall, i, from_ns, to_ns);
		else
			wall->slices[i].running_ns += overlap_ns(wall, i, from_ns, to_ns);
	}
}

double gp_wall_part(const struct gp_wall *wall, uint64_t from_ns, uint64_t to_ns,
		    const struct gp_wait *wait)
{
	double length_ns = (double)wall->slice_ns, part_ns = 0;

	for (size_t i = slice_at(wall, from_ns); i <= slice_at(wall, to_ns) && i < SLICES; i++) {
		const struct slice *slice = &wall->slices[i];
		double own_ns = overlap_ns(wall, i, from_ns, to_ns);

		if (!wait)
			part_ns += own_ns * MIN(length_ns / MAX(slice->running_ns, 1), 1);
		else if (slice->claims > 0)
			part_ns += MIN(own_ns, MAX(length_ns - slice->running_ns, 0) *
						       claim_of(wait) * own_ns / slice->claims);
	}
	return part_ns;
}
