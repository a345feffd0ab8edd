/*
 * The agent: the part of the inline engine that runs inside the target.
 *
 * It is linked against nothing, not even libc, so it cannot call a gated function or change errno,
 * and it is compiled for the general registers alone, so it cannot disturb a vector. It takes no
 * lock, since any of it may run in a signal handler. Its system calls all go through
 * agent_syscall(), which first asks the target's seccomp filters.
 */
#pragma once

#include "engine/inline/resident.h"

#include <stddef.h>
#include <sys/syscall.h>

#pragma GCC visibility push(hidden)

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define HOT static inline __attribute__((always_inline))
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define FETCH_ADD(place, value) __atomic_fetch_add(&(place), value, __ATOMIC_SEQ_CST)
#define SWAP_IF(place, expected, value) __sync_bool_compare_and_swap(&(place), expected, value)
/* Keeps the order of what a signal handler on this thread may see. */
#define IN_ORDER() __atomic_signal_fence(__ATOMIC_SEQ_CST)

extern const struct gp_control_file *control;
extern struct gp_arena *arena;
extern struct gp_resident *resident;

/* The linker's names for the ends of the agent's code and constants. */
extern const char __ehdr_start[] __attribute__((visibility("hidden"))); /* NOLINT */
extern const char etext[] __attribute__((visibility("hidden")));

HOT const void *in_control(uint32_t offset)
{
	return (const char *)control + offset;
}

/* Registers and system calls give addresses as numbers. */
HOT void *as_pointer(uint64_t address)
{
	return (void *)address; /* NOLINT(performance-no-int-to-ptr) */
}

#ifdef __x86_64__
#include "x86_64/machine.h"
#endif

HOT void report_trouble(enum gp_trouble trouble)
{
	__atomic_fetch_or(&arena->troubles, 1U << trouble, __ATOMIC_RELAXED);
}

/* text.c */
void *memcpy(void *to, const void *from, size_t size);
void *memset(void *to, int byte, size_t size);
/* What follows `prefix` in `text`, or NULL. */
const char *text_after(const char *text, const char *prefix);
bool text_holds(const char *text, const char *part);

/* sandbox.c */
/* The result or -errno; -EPERM, without trying, where a filter might object. */
long agent_syscall(long first, long second, long third, long fourth, long fifth, long sixth,
		   long number);
/* The arguments go in registers: an array for each call would add up on the target's stack. */
#define SYSCALL(name, ...) SYSCALL_PADDED(SYS_##name, __VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define SYSCALL_PADDED(number, a, b, c, d, e, f, ...) agent_syscall(a, b, c, d, e, f, number)
/* For a call that the target itself was about to make. */
long target_syscall(long number, const long arguments[6]);
/* The target is about to install a filter (a struct sock_fprog). */
void sandbox_add(uint64_t program);
void sandbox_forbid_all(void);
/* While the injector holds every thread, and has made sure that the agent has all the filters. */
void sandbox_supervise(bool supervised);
/* gateprof sees this many filters on a thread: any that we missed could forbid anything. */
void sandbox_expect(unsigned count);
/* The process has code that could install a filter unseen. */
void sandbox_distrust(void);
/* In such a process, asks gateprof before a call that the target might not make itself. */
void learn_of_filters(void);

/* limits.c */
struct task;
/* The target is about to set or get a limit. The two pointers are its own, and may be replaced. */
void limits_watch(struct task *task, int resource, uint64_t *given, uint64_t *asked);
/* The agent is about to map so much more, or has unmapped it. */
void limits_count(int64_t bytes, bool is_data);
/* Whether the agent can map so much more, and leave the target what its limits allow it. */
bool limits_have_room(uint64_t bytes);
/* Gives the kernel the target's limits with the agent's memory on top, or without it. */
void limits_apply(void);
void limits_restore(void);

/* memory.c */
/* NULL on failure. */
void *map_memory(uint64_t address, size_t size, int protection, int flags, int fd);
void unmap_memory(const volatile void *memory, size_t size);
/* Zeroed, private to the process, and not freed until memory_stop(); or NULL. */
void *allocate(size_t size);
/* What is unmapped between these two goes only at the second, and with it all that was allocated.
 */
void memory_begin_stop(void);
void memory_stop(void);
/* Copies as much as is readable; -1 where the kernel may not be asked. */
long read_safely(void *to, uint64_t from, size_t size);
bool seems_readable(uint64_t address, size_t size);
/* Takes a free place among `owners` for this process; -1 if there is none. */
long claim(uint32_t *owners, uint32_t count, uint32_t *used);

/* ask.c */
void ring_doorbell(void);
bool gateprof_lives(void);
/* Sleeps a little, or until `word` is no longer `value`. */
void doze(const uint32_t *word, uint32_t value);
uint64_t microseconds_since(uint64_t ticks);
/* Waits for gateprof's reply; false if none comes. Requests are large, so they are built in place.
 */
struct gp_request *request_new(enum gp_request_kind kind);
bool request_send(struct gp_request *request, struct gp_reply *reply);

/* modules.c */
/* Patches the program and its loader, at an exec. */
void modules_start(void);
/* Takes in the modules that the injector has added. */
void modules_prepare(void);
void modules_stop(void);
/* Patches what the loader has added, and forgets what it has removed. */
void modules_update(void *unused);
/* The same for a program's first libraries, before their IFUNC resolvers run. */
void modules_update_early(void *unused);
/* An address in an object's code as a cell keeps a caller; any other as it is. */
uint64_t modules_name_address(uint64_t address);

/* exec.c: returns only if the program was not replaced. */
void follow_exec(struct task *task, int directory, uint64_t path, uint64_t argv, uint64_t envp,
		 int flags);

/* returns.c */
bool is_return_watched(uint64_t address);
/* Has a probe put at a return address, if it has none yet. False where that cannot be done. */
bool watch_return(struct task *task, uint64_t address);
/* The same for a call with this frame. It may change both to those of the call around it. */
bool watch_call_end(struct task *task, uint64_t *frame, uint64_t *return_address);

/* entry.S */
void enter_general(void);
/* go_entry.S */
void enter_go(void);

#pragma GCC visibility pop
