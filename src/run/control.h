/* --control: commands that arrive on a FIFO or a descriptor, in perf's protocol. */
#pragma once

#include "run/loop.h"

/* Carries out one command. An error is sent back in place of the "ack", and the run goes on. */
typedef struct gp_error *gp_obey_fn(void *context, const char *command);

struct gp_control;

/* `text` is fifo:CTL[,ACK] or fd:CTL[,ACK]. Commands are obeyed from gp_loop_step(). */
struct gp_error *gp_control_open(const char *text, struct gp_loop *loop, gp_obey_fn *obey,
				 void *context, struct gp_control **out);
void gp_control_free(struct gp_control *control);
