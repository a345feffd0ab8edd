/* How pages enter and leave the table of readable.h. */
#include "readable.h"

#include "patched_code.h"
#include "thread.h"

#include <elf.h>
#include <errno.h>
#include <linux/futex.h>
#include <sys/mman.h>

#define ADDRESS_BITS 47
#define PAGE_BITS 12
#define FIRST_ASK_AFTER 128U /* reads by system call; twice as many for each later ask */
#define MOST_DOUBLINGS 7U
#define MOST_WAITS 1000 /* of 5 ms each */

struct readable readable[1];

static uint64_t entry_for(uint64_t address)
{
	return (address & -GP_PAGE_BYTES) + 1;
}

/* A claim is no entry, being even. It has the thread's id in the bits that no page uses. */
static uint64_t claim_for(const struct task *task, uint64_t address)
{
	return (address & -GP_PAGE_BYTES) | (task->tid << 1 & (GP_PAGE_BYTES - 1)) |
	       (uint64_t)(task->tid >> (PAGE_BITS - 1)) << ADDRESS_BITS;
}

static bool lies_in(uint64_t entry, struct gp_range range)
{
	uint64_t page = entry & ((1UL << ADDRESS_BITS) - GP_PAGE_BYTES);

	return entry && page + GP_PAGE_BYTES > range.start && page < range.end;
}

void readable_start(void)
{
	if (SYSCALL(madvise, (long)readable, sizeof(readable), MADV_WIPEONFORK))
		STORE(resident->reads_by_call, true);
}

/* The kernel clears this word as it ends a sequence early, and then no load follows. */
static bool may_be_in_sequence(const struct task *task)
{
	uint64_t place =
		task->control_block + readable->rseq_offset + offsetof(struct rseq, rseq_cs);
	uint64_t sequence = 0;

	return read_safely(&sequence, place, sizeof(sequence)) < 0 || sequence;
}

/* A reader is a few instructions from done, so it is waited for only if it has lost its CPU. */
static void wait_for_readers(struct gp_range range)
{
	for (const struct task *task = LOAD(process->tasks); task; task = task->next) {
		for (unsigned i = 0; i < MOST_WAITS && lies_in(LOAD(task->page_in_hand), range) &&
				     task->tid != own_tid() && may_be_in_sequence(task);
		     i++)
			if (SYSCALL(sched_yield, 0) || i >= 2)
				doze(&readable->layout, LOAD(readable->layout));
	}
}

static void take_out(struct gp_range range)
{
	uint64_t pages = (range.end - range.start) / GP_PAGE_BYTES + 2;

	if (!LOAD(readable->is_used) || range.end <= range.start)
		return;
	for (uint64_t i = 0; i < pages && i < READABLE_SLOTS; i++) {
		uint64_t *slot = readable_slot(range.start + i * GP_PAGE_BYTES);

		if (lies_in(LOAD(*slot), range))
			STORE(*slot, 0);
	}
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	/* Then no thread can load, and the injector may be holding them all. */
	if (!LOAD(resident->leaving))
		wait_for_readers(range);
}

void readable_begin_change(uint64_t start, uint64_t bytes)
{
	FETCH_ADD(readable->calls_under_way, 1);
	take_out((struct gp_range){ start, start + bytes < start ? UINT64_MAX : start + bytes });
}

/* fork() may have wiped the count, if a signal handler called it. */
void readable_end_change(void)
{
	if (LOAD(readable->calls_under_way))
		FETCH_ADD(readable->calls_under_way, -1);
}

void readable_forget_all(void)
{
	FETCH_ADD(readable->layout, 1);
	for (unsigned i = 0; LOAD(readable->is_used) && i < READABLE_SLOTS; i++)
		if (LOAD(readable->pages[i]))
			STORE(readable->pages[i], 0);
}

void readable_give_up(void)
{
	static bool is_done;

	if (LOAD(is_done))
		return;
	STORE(resident->reads_by_call, true);
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	take_out((struct gp_range){ 0, UINT64_MAX });
	STORE(is_done, true);
}

/* True also where it is not known. */
static bool has_file(struct gp_range range, uint32_t layout)
{
	bool found = LOAD(readable->files_known) != layout + 1;

	for (unsigned i = 0; !found && i < readable->n_files; i++)
		found = range.start < readable->files[i].end &&
			range.end > readable->files[i].start;
	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	return found || LOAD(readable->files_known) != layout + 1;
}

static bool maps_anonymously(uint64_t flags)
{
	return (flags & (MAP_ANONYMOUS | MAP_TYPE | MAP_HUGETLB)) == (MAP_ANONYMOUS | MAP_PRIVATE);
}

/* What brk() takes away lies between the new break and the old. */
static uint64_t bytes_above_break(uint64_t wanted)
{
	uint64_t highest = LOAD(readable->highest_break);

	return !highest ? UINT64_MAX : highest > wanted ? highest - wanted : 0;
}

static void raise_highest_break(uint64_t address)
{
	uint64_t highest;

	while ((highest = LOAD(readable->highest_break)) < address &&
	       !SWAP_IF(readable->highest_break, highest, address))
		;
}

void readable_before_call(struct task *task, struct hit *hit)
{
	uint64_t number = *hit_system_call_number(hit), arguments[5];
	struct gp_range range;

	for (unsigned i = 0; i < COUNT(arguments); i++)
		arguments[i] = *hit_system_call_argument(hit, i);
	range = (struct gp_range){ arguments[0], arguments[0] + arguments[1] };
	task->mapping_calls++;
	if (number == SYS_brk) {
		readable_begin_change(range.start, bytes_above_break(range.start));
		if (LOAD(readable->highest_break))
			raise_highest_break(range.start);
	} else if (number == SYS_shmat) {
		readable_begin_change(0, arguments[2] ? UINT64_MAX : 0);
	} else {
		readable_begin_change(range.start, number != SYS_mmap || arguments[3] & MAP_FIXED
							   ? arguments[1]
							   : 0);
	}
	if (number == SYS_mremap && arguments[3] & MREMAP_FIXED)
		take_out((struct gp_range){ arguments[4], arguments[4] + arguments[2] });
	if ((number == SYS_mmap || number == SYS_mprotect || number == SYS_pkey_mprotect) &&
	    arguments[2] & PROT_EXEC)
		readable_forget_all();
	else if (number == SYS_shmat || (number == SYS_mmap && !maps_anonymously(arguments[3])) ||
		 (number == SYS_mremap && has_file((struct gp_range){ range.start, range.end + 1 },
						   LOAD(readable->layout))))
		FETCH_ADD(readable->layout, 1);
}

/* A thread may have been in the call as gateprof attached. */
void readable_after_call(struct task *task, const struct hit *hit, enum gp_wrapper wrapper)
{
	if (wrapper == GP_WRAPPER_AFTER_BREAK && (int64_t)hit_result(hit) > 0)
		raise_highest_break(hit_result(hit));
	if (!task->mapping_calls)
		return;
	task->mapping_calls--;
	readable_end_change();
}

void readable_before_unfollowed_call(uint64_t number, uint64_t *const arguments[])
{
	static const short numbers[] = { GP_MAPPING_CALLS, GP_INDIRECT_MAPPING_CALLS };

	if (number == SYS_mmap && maps_anonymously(*arguments[3]) && !(*arguments[3] & MAP_FIXED) &&
	    !(*arguments[2] & PROT_EXEC))
		return;
	for (unsigned i = 0; i < COUNT(numbers); i++)
		if ((int)number == numbers[i])
			readable_give_up();
}

static bool is_patched(const struct gp_module *module)
{
	EACH_MODULE(other)
	if (other->used && other->bias == module->bias && other->applied)
		return true;
	return !gp_set_needs_trampolines(first_set(module));
}

/* Whether every object has its probes. It also adds up the agent's own code, and finds rseq. */
static bool survey_modules(uint64_t *code_bytes, uint64_t *rseq_offset)
{
	const Elf64_Ehdr *header = (const void *)__ehdr_start;
	const Elf64_Phdr *code = (const void *)(__ehdr_start + header->e_phoff);

	*code_bytes = (code->p_memsz + GP_PAGE_BYTES - 1) & -GP_PAGE_BYTES;
	EACH_MODULE(module)
	{
		const struct gp_patch_set *set = first_set(module);

		if (!module->used)
			continue;
		if (!set || !set->facts.watches_mappings || module->has_left_out ||
		    !is_patched(module))
			return false;
		if (module->trampolines)
			*code_bytes += (set->reserved_bytes + GP_PAGE_BYTES - 1) & -GP_PAGE_BYTES;
		if (set->facts.rseq_offset)
			read_safely(rseq_offset, module->bias + set->facts.rseq_offset,
				    sizeof(*rseq_offset));
	}
	return *rseq_offset;
}

/* Code that belongs to no object has no probes, and could make any system call. */
static void ask_for_files(void *unused)
{
	uint32_t layout = LOAD(readable->layout);
	uint64_t own_code_bytes, rseq_offset = 0;
	struct gp_request *request;
	struct gp_reply reply;

	STORE(readable->is_used, true);
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	if (LOAD(readable->calls_under_way) || LOAD(resident->updating) || LOAD(control->stall) ||
	    !gateprof_lives())
		return;
	readable->asks++;
	if (!survey_modules(&own_code_bytes, &rseq_offset) ||
	    !(request = request_new(GP_ASK_FILES)) || !request_send(request, &reply) ||
	    !reply.count || reply.anonymous_code_bytes > own_code_bytes)
		return;
	STORE(readable->files_known, 0);
	readable->rseq_offset = rseq_offset;
	readable->n_files = reply.count;
	memcpy(readable->files, reply.files, sizeof(readable->files));
	STORE(readable->files_known, layout + 1);
}

/* An ask costs as much as a hundred reads, so a process that reads little never makes one. */
static void learn_layout(struct task *task)
{
	unsigned doublings = readable->asks < MOST_DOUBLINGS ? readable->asks : MOST_DOUBLINGS;

	if (++readable->misses < FIRST_ASK_AFTER << doublings ||
	    !SWAP_IF(readable->is_asking, false, true))
		return;
	readable->misses = 0;
	on_agent_stack(task, ask_for_files, NULL);
	STORE(readable->is_asking, false);
}

/* Unlike process_vm_readv(), this reads with the thread's own rights. It wakes and moves nobody. */
static bool kernel_can_read(uint64_t page)
{
	long result = SYSCALL(futex, (long)page, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, (long)page);

	return !result || result == -EAGAIN;
}

/* The claim comes first, so that a call that starts meanwhile takes it out as it would the page. */
static void admit(struct task *task, uint64_t address)
{
	uint64_t *slot = readable_slot(address), page = address & -GP_PAGE_BYTES;
	uint64_t claim = claim_for(task, address);
	uint32_t layout = LOAD(readable->layout);
	bool is_safe;

	if (LOAD(readable->files_known) != layout + 1) {
		learn_layout(task);
		return;
	}
	if (LOAD(*slot) == entry_for(address) ||
	    has_file((struct gp_range){ page, page + GP_PAGE_BYTES }, layout) ||
	    (control->has_protection_keys && !has_only_default_key()))
		return;
	__atomic_exchange_n(slot, claim, __ATOMIC_SEQ_CST);
	is_safe = !LOAD(readable->calls_under_way) && kernel_can_read(page) &&
		  LOAD(readable->layout) == layout;
	SWAP_IF(*slot, claim, is_safe ? entry_for(address) : 0);
}

__attribute__((noinline)) long read_and_learn(struct task *task, void *to, uint64_t address,
					      size_t size)
{
	long copied = read_safely(to, address, size);

	if (copied > 0 && control->watches_mappings && !LOAD(resident->reads_by_call) &&
	    task->owns_tls && !(address >> ADDRESS_BITS))
		admit(task, address);
	return copied;
}
