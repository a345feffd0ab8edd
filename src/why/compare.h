/* The second reading of a recording: gives each span's time to activities, and chooses the causes.
 */
#pragma once

#include "why/why.h"

/* Needs the answer's survey and its recording, which has been opened. Fills in the rest. */
struct gp_error *gp_why_compare(struct gp_why *why);
