/* What the assembly needs to know of the agent's structures. probe.c checks it. */
#pragma once

/* The red zone, the site and the return address. */
#define TRAMPOLINE_BYTES 144
/* struct hit, up to `resume`. */
#define HIT_BYTES 136

#define STUBS 2048
#define STUB_BYTES 16
