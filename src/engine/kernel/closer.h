/*
 * Closing links in the background. Each close waits for the kernel's readers, for tens of
 * milliseconds, so many are closed at once and nobody waits for them.
 */
#pragma once

#include "base/error.h"

struct kernel_closer;

/*
 * Without multi-links, a close holds a lock that attaching needs too, and the target would wait
 * for it. A closer that is `lazy` therefore starts only when it must.
 */
struct kernel_closer *kernel_closer_new(bool lazy);
/* Waits until everything is closed. */
void kernel_closer_free(struct kernel_closer *closer);

/* Takes the descriptors (int) out of `fds`. */
void kernel_close_later(struct kernel_closer *closer, GArray *fds);
/* Starts on what was left for later. Returns whether everything is closed. */
bool kernel_close_soon(struct kernel_closer *closer);
/* Waits until everything is closed. */
void kernel_closer_wait(struct kernel_closer *closer);
/*
 * Call it before making a link. Processes can end faster than their links close, so this waits
 * while those take up too many of the descriptors that gateprof may have.
 */
void kernel_closer_make_room(struct kernel_closer *closer);
/* Whether a thread sleeps in one of these waits. It takes no lock, so any thread may ask. */
bool kernel_closer_is_awaited(const struct kernel_closer *closer);
