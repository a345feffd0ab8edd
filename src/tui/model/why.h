/* The answer of `gateprof why` for the selected gate, kept up to date while it is in view. */
#pragma once

#include "model.h"

struct tui_why *tui_why_new(void);
void tui_why_free(struct tui_why *why);
/* Lines that are safe to print. */
const char *tui_why_text(const struct tui_why *why);
