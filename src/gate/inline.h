/* What the freestanding headers of gate/ are written with. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Neither BPF's verifier nor the agent's hot path can afford a call. */
#define GP_INLINE static inline __attribute__((always_inline))
