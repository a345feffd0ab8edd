/* The same programs and maps, compiled for the commonest plan: see PLAIN_SHAPE. */
#define PLAIN
#include "gates.bpf.c" /* NOLINT(bugprone-suspicious-include) */
