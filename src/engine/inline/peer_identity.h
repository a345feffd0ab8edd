/* Finding the thread that has sent a request. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

struct gp_peer {
	pid_t pid, tid;	  /* 0 if no such thread belongs to the target */
	unsigned filters; /* seccomp filters on it, beyond those on gateprof */
};

struct gp_peers *gp_peers_new(uint64_t arena_inode);
void gp_peers_free(struct gp_peers *peers);
/* Finds the thread that says it is `tid`. With `prove`, nothing is taken from earlier answers. */
struct gp_peer gp_peers_find(struct gp_peers *peers, uint32_t tid, bool prove, bool remember);
/* The interned name that a remembered thread had when it asked, or NULL. */
const char *gp_peers_name(const struct gp_peers *peers, uint32_t tid);
