/* Functions of known instructions, one for each way that a uprobe traps. Calibration probes them.
 */
#pragma once

void gp_stub_emulated(void);
void gp_stub_stepped(void);
void gp_stub_long_nop(void);
void gp_stub_return(void);
void gp_stub_emulated_hijack(void);
void gp_stub_stepped_hijack(void);

/* Calls emulated twice, then each of the next three with emulated after it. */
void gp_stub_run_plain(void);
/* Calls each of the last two with emulated after it. */
void gp_stub_run_hijacked(void);

/* Instructions in each, its return included. */
#ifdef __x86_64__
#define STUB_EMULATED_LENGTH 3
#else
#define STUB_EMULATED_LENGTH 2
#endif
#define STUB_STEPPED_LENGTH 2
