/* A result as `stat --json` writes it. docs/results.md describes every key. */
#pragma once

#include "format/json_writer.h"
#include "result/result.h"

void gp_result_json(struct gp_json *json, const struct gp_result *result);
/* The member "machine". */
void gp_machine_json(struct gp_json *json, const struct gp_result_machine *machine);
