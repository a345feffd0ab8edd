#include "linux/sleeper.h"

#include "linux/proc.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

/* The file has "running"; or the call's number, its arguments if it is in one, sp and pc. */
enum gp_sleeper_state gp_sleeper_read(pid_t tid, struct gp_sleeper *sleeper)
{
	int fd = gp_proc_open(tid, "syscall", O_RDONLY);
	char text[256], *at = text;
	ssize_t size = fd < 0 ? -1 : read(fd, text, sizeof(text) - 1);

	if (fd >= 0)
		close(fd);
	if (size <= 0)
		return GP_SLEEPER_HIDDEN;
	text[size] = '\0';
	if (g_str_has_prefix(text, "running"))
		return GP_SLEEPER_RUNNING;
	*sleeper = (struct gp_sleeper){ .call = strtol(at, &at, 10) };
	for (size_t i = 0; sleeper->call >= 0 && i < G_N_ELEMENTS(sleeper->arguments); i++)
		sleeper->arguments[i] = strtoull(at, &at, 16);
	sleeper->sp = strtoull(at, &at, 16);
	sleeper->pc = strtoull(at, &at, 16);
	/* A kernel thread has neither. */
	return sleeper->pc ? GP_SLEEPER_ASLEEP : GP_SLEEPER_HIDDEN;
}

size_t gp_sleeper_copy(pid_t tid, uint64_t address, void *into, size_t size)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	struct iovec here = { into, size }, there = { (void *)address, size };
	ssize_t copied = process_vm_readv(tid, &here, 1, &there, 1, 0);

	return copied > 0 ? (size_t)copied : 0;
}
