/* A recording that is fed its records while they are made, for a live profile. */
#pragma once

#include "base/error.h"

#include <gateprof/recording.h>

GP_AUTOPTR(gp_recording)

/* The visitor is copied. */
struct gp_recording *gp_recording_new_live(const struct gp_recording_visitor *visitor);

/*
 * Takes whole records, as they would stand in a file's data section: facts, the kernel's records
 * and FINISHED_ROUND. GP_FACT_EVENT stands in for the file's attrs. The records must come in the
 * order of their times, for each is handed to the visitor at once.
 */
struct gp_error *gp_recording_feed(struct gp_recording *recording, const void *records,
				   size_t size);
