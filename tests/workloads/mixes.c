/*
 * For the modelled PMU: mixes first r8000=600 r8100=400 second h1=70 c10000=5 calls=20
 * Each call of first() or second() plants the events after its name: a raw, generic hardware or
 * cache event's config in hex, and a count.
 */
#include "retire.h"
#include "workload.h"

#define MOST_EVENTS 32

struct mix {
	int count;
	struct {
		long type, amount;
		unsigned long config;
	} events[MOST_EVENTS];
};

static struct mix mixes[2];

GATED void plant_mix(const struct mix *mix)
{
	for (int i = 0; i < mix->count; i++)
		plant(mix->events[i].type, mix->events[i].config, mix->events[i].amount);
}

GATED void first(void)
{
	plant_mix(&mixes[0]);
	BARRIER();
}

GATED void second(void)
{
	plant_mix(&mixes[1]);
	BARRIER();
}

static void add_event(struct mix *mix, const char *word)
{
	char *end;
	unsigned long config = strtoul(word + 1, &end, 16);

	if (*end != '=' || !strchr("rhc", *word))
		return;
	REQUIRE(mix->count < MOST_EVENTS);
	mix->events[mix->count].type = *word == 'r'   ? PERF_TYPE_RAW
				       : *word == 'h' ? PERF_TYPE_HARDWARE
						      : PERF_TYPE_HW_CACHE;
	mix->events[mix->count].config = config;
	mix->events[mix->count++].amount = strtol(end + 1, NULL, 10);
}

int main(int argc, char **argv)
{
	struct mix *mix = &mixes[0];

	for (int i = 1; i < argc; i++) {
		mix = strcmp(argv[i], "second") == 0 ? &mixes[1] : mix;
		add_event(mix, argv[i]);
	}
	for (long i = parameter(argv, "calls", 20); i > 0; i--) {
		first();
		second();
	}
	return 0;
}
