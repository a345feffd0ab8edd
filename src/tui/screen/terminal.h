/* The user's terminal, and the one that a command writes to. */
#pragma once

#include "../model/common.h"

struct tui_terminal {
	int keys_fd;   /* readable when tui_terminal_key() has something */
	int pane_fd;   /* what the command writes is read here, and what it reads is written here */
	int stdio[3];  /* for the command */
	bool typed_to; /* its stdin is the pane; otherwise it is ours */
};

struct tui_input {
	char key[16]; /* its name, as in keys.h; "" for a click */
	int row, column;
};

/* Call it before any thread starts. From here on, every way out restores the terminal. */
struct gp_error *tui_terminal_open(struct tui_terminal *terminal, bool with_command);
/* What a command writes after this goes to the user's terminal. */
void tui_terminal_close(struct tui_terminal *terminal);
/* After that, passes on the last words of a command that was told to end. False if it has not. */
bool tui_terminal_see_off(const struct tui_terminal *terminal, pid_t command);

/* Returns false when nothing more has been typed. */
bool tui_terminal_read(struct tui_input *input);
void tui_terminal_resize(const struct tui_terminal *terminal);
void tui_terminal_repaint(void);
/* Stops, as on Ctrl-Z, until the shell continues the job. */
void tui_terminal_suspend(void);
