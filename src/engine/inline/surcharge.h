/* What counting by a ring adds to each occurrence. */
#pragma once

#include <stdint.h>

/* Measures it, on page faults of this thread's own. 0 where perf events are barred. */
uint64_t gp_inline_surcharge_ns(void);
