/*
 * The agent's first moments. It starts as an IFUNC resolver, while the loader is still relocating,
 * and so before any constructor and before the program's own resolvers.
 */
#include "thread.h"

#include <link.h>
#include <sys/mman.h>

const struct gp_control_file *control;
struct gp_arena *arena;
uint64_t main_stack;

/* The loader's, unless the program has its own copies, which are not filled in yet. */
extern void *__libc_stack_end __attribute__((weak)); /* NOLINT */
#pragma weak _r_debug

static const struct r_debug *find_loader(const Elf64_auxv_t *auxv)
{
	const Elf64_Phdr *headers = NULL;
	const Elf64_Dyn *dynamic = NULL;
	uint64_t count = 0, bias = 0;

	for (; auxv->a_type != AT_NULL; auxv++) {
		if (auxv->a_type == AT_PHDR)
			headers = as_pointer(auxv->a_un.a_val);
		else if (auxv->a_type == AT_PHNUM)
			count = auxv->a_un.a_val;
	}
	for (uint64_t i = 0; headers && i < count; i++) {
		if (headers[i].p_type == PT_PHDR)
			bias = (uintptr_t)headers - headers[i].p_vaddr;
		else if (headers[i].p_type == PT_DYNAMIC)
			dynamic = as_pointer(bias + headers[i].p_vaddr);
	}
	for (; dynamic && dynamic->d_tag != DT_NULL; dynamic++)
		if (dynamic->d_tag == DT_DEBUG && dynamic->d_un.d_ptr)
			return as_pointer(dynamic->d_un.d_ptr);
	return &_r_debug;
}

/*
 * Our two variables are the last. The auxiliary vector must follow the environment with no gap,
 * so their two places become its first entry, one that means nothing.
 */
static void hide_variables(char **ours)
{
	memset(ours[0], 0, text_length(ours[0]));
	memset(ours[1], 0, text_length(ours[1]));
	ours[0] = NULL;
	ours[1] = as_pointer(AT_IGNORE);
}

/* A debugger would open that path in its own /proc. */
static void rename_agent(const struct r_debug *loader)
{
	for (const struct link_map *map = loader->r_map; map; map = map->l_next)
		if (text_after(map->l_name, GP_AGENT_PATH))
			put_text(map->l_name, "[gateprof-agent]");
}

static void *map_shared(int fd, size_t size, int protection)
{
	void *memory = map_memory(0, size, protection, MAP_SHARED, fd);

	if (memory)
		SYSCALL(madvise, (long)memory, (long)size, MADV_DONTDUMP);
	return memory;
}

static void start(char **environment)
{
	char **end = environment;
	const struct r_debug *loader;
	struct chore chore;
	const char *text;
	int fds[GP_FILES];

	while (*end)
		end++;
	if (end - environment < 2 || !(text = text_after(end[-1], GP_AGENT_VARIABLE)))
		return;
	for (unsigned file = 0; file < GP_FILES; file++)
		fds[file] = (int)take_number(&text);
	main_stack = (uintptr_t)environment;
	sandbox_take(text);
	hide_variables(end - 2);
	loader = find_loader((const Elf64_auxv_t *)(end + 1));

	control = map_shared(fds[GP_FILE_CONTROL], GP_CONTROL_BYTES, PROT_READ);
	if (control)
		arena = map_shared(fds[GP_FILE_ARENA], control->arena_bytes,
				   PROT_READ | PROT_WRITE);
	for (unsigned file = 0; file < GP_FILES; file++)
		SYSCALL(close, fds[file]);
	if (!loader)
		return;
	rename_agent(loader);
	if (!arena)
		return;
	chore = chore_begin(control->n_events > 1);
	tasks_expect_libc(GP_LIBC_GLIBC);
	if (tasks_start())
		modules_start(loader);
	chore_end(&chore);
}

static void nothing(void)
{
}

static __attribute__((used)) void (*start_early(void))(void)
{
	const long *stack = &__libc_stack_end ? __libc_stack_end : NULL;

	if (stack)
		start((char **)(stack + 1 + stack[0] + 1));
	return nothing;
}

static void resolved(void) __attribute__((ifunc("start_early")));
static void (*const force_resolver)(void) __attribute__((used)) = resolved;

/* Where the resolver could not find the stack. Otherwise the variables are gone by now. */
static __attribute__((constructor)) void start_late(int argc, char **argv, char **environment)
{
	if (!control)
		start(environment);
}
