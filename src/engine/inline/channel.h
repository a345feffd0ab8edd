/* gateprof's end of the shared files, and the clock that it shares with the agents. */
#pragma once

#include "base/error.h"
#include "engine/inline/protocol.h"

#include <pthread.h>

struct gp_moment {
	uint64_t ticks, ns;
};

struct gp_channel {
	int fds[GP_FILES];
	struct gp_control_file *control;
	struct gp_arena *arena; /* any target may write to it at any time */
	uint64_t inodes[GP_FILES];
	int ready_fd; /* an eventfd: there may be requests or spans */
	struct gp_moment first, latest;
	uint64_t ns_per_tick; /* between those two, with 32 bits of fraction */
	pthread_t keeper;
	bool keeping, stopping;
};

struct gp_error *gp_channel_new(bool delivers, struct gp_channel **out);
void gp_channel_free(struct gp_channel *channel);
GP_AUTOPTR(gp_channel)

/* Tells the agents the clock's rate, and shows signs of life from now on. */
struct gp_error *gp_channel_start(struct gp_channel *channel);
/* Between these two, gateprof is at work for the agents, and they wait for it however it sleeps. */
void gp_channel_begin_service(struct gp_channel *channel);
void gp_channel_end_service(struct gp_channel *channel);
/* From now on no agent waits for gateprof. */
void gp_channel_stop(struct gp_channel *channel);

/* Copies something into the control file, and returns its offset; 0 for good once it is full. */
uint32_t gp_channel_add(struct gp_channel *channel, const void *data, size_t size);
void gp_channel_wake(void *word);

/* Ties the two clocks together again, for what happened since the last time. */
void gp_channel_sync(struct gp_channel *channel);
uint64_t gp_channel_monotonic_ns(const struct gp_channel *channel, uint64_t ticks);

/* A word of the arena, read once. */
#define GP_PEEK(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define GP_POKE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
