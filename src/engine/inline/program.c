#include "engine/inline/program.h"

#include "base/array.h"
#include "linux/proc.h"
#include "locate/body.h"

#include <fcntl.h>
#include <gelf.h>
#include <string.h>

#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define SCRIPT_LINE_BYTES 256 /* the kernel's limits */
#define MOST_INTERPRETERS 5

static Elf_Data *next_section(Elf *elf, Elf_Scn **section, unsigned type, GElf_Shdr *header)
{
	while ((*section = elf_nextscn(elf, *section)))
		if (gelf_getshdr(*section, header) && header->sh_type == type)
			return elf_getdata(*section, NULL);
	return NULL;
}

/* The first dynamic entry with this tag. */
static bool find_dynamic(Elf *elf, int64_t tag, uint64_t *value)
{
	Elf_Scn *section = NULL;
	GElf_Shdr header;
	Elf_Data *data = next_section(elf, &section, SHT_DYNAMIC, &header);
	GElf_Dyn entry;

	for (int i = 0; data && gelf_getdyn(data, i, &entry); i++) {
		*value = entry.d_un.d_val;
		if (entry.d_tag == tag)
			return true;
	}
	return false;
}

static bool find_segment(Elf *elf, uint32_t type, GElf_Phdr *header)
{
	size_t count = 0;

	elf_getphdrnum(elf, &count);
	for (size_t i = 0; i < count; i++)
		if (gelf_getphdr(elf, (int)i, header) && header->p_type == type)
			return true;
	return false;
}

static bool has_interpreter(Elf *elf)
{
	GElf_Phdr header;

	return find_segment(elf, PT_INTERP, &header);
}

uint64_t gp_program_debug_entry(Elf *elf)
{
	Elf_Data *data = NULL;
	GElf_Phdr header;
	GElf_Dyn entry;

	if (find_segment(elf, PT_DYNAMIC, &header))
		data = elf_getdata_rawchunk(elf, (int64_t)header.p_offset, header.p_filesz,
					    ELF_T_DYN);
	for (int i = 0; data && gelf_getdyn(data, i, &entry) && entry.d_tag != DT_NULL; i++)
		if (entry.d_tag == DT_DEBUG)
			return header.p_vaddr + i * sizeof(entry) + offsetof(GElf_Dyn, d_un);
	return 0;
}

static bool is_x86_64(Elf *elf)
{
	GElf_Ehdr header;

	return elf && gelf_getehdr(elf, &header) && header.e_machine == EM_X86_64 &&
	       gelf_getclass(elf) == ELFCLASS64;
}

static void vet_elf(Elf *elf, struct gp_program *program)
{
	if (!is_x86_64(elf))
		program->refusal = "is not an x86-64 program";
	else
		program->is_static = !has_interpreter(elf);
	program->is_go = elf && gp_elf_is_go(elf);
}

/* The path of a script's interpreter, or NULL. */
static char *script_interpreter(pid_t pid, int fd)
{
	char line[SCRIPT_LINE_BYTES + 1] = "";
	char *name = line + 2;

	if (pread(fd, line, SCRIPT_LINE_BYTES, 0) < 2 || !g_str_has_prefix(line, "#!"))
		return NULL;
	name += strspn(name, " \t");
	name[strcspn(name, " \t\n")] = '\0';
	if (!pid)
		return g_strdup(name);
	return g_strdup_printf("/proc/%d/%s/%s", pid, *name == '/' ? "root" : "cwd", name);
}

static void vet_file(int fd, const struct stat *status, struct gp_program *program)
{
	Elf *elf;

	elf_version(EV_CURRENT);
	elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
	if (status->st_mode & (S_ISUID | S_ISGID))
		program->refusal = "is setuid or setgid";
	else if (fgetxattr(fd, "security.capability", NULL, 0) > 0)
		program->refusal = "has file capabilities";
	program->may_gain_privilege = program->refusal;
	if (!program->refusal && elf_kind(elf) == ELF_K_ELF)
		vet_elf(elf, program);
	elf_end(elf);
}

/* Opens only regular files: opening a device can have effects. Returns the next interpreter. */
static char *vet_one(pid_t pid, const char *path, struct gp_program *program)
{
	int handle = open(path, O_PATH | O_CLOEXEC), fd = -1;
	g_autofree char *same = g_strdup_printf("/proc/self/fd/%d", handle);
	char *interpreter = NULL;
	struct stat status;

	if (handle >= 0 && !fstat(handle, &status)) {
		program->runs = S_ISREG(status.st_mode) && status.st_mode & 0111;
		fd = program->runs ? open(same, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
	}
	program->may_gain_privilege = fd < 0;
	if (fd < 0)
		program->refusal = "cannot be read";
	else if (!(interpreter = script_interpreter(pid, fd)))
		vet_file(fd, &status, program);
	if (fd >= 0)
		close(fd);
	if (handle >= 0)
		close(handle);
	return interpreter;
}

struct gp_program gp_program_vet(pid_t pid, const char *path)
{
	struct gp_program program = { .runs = true };
	char *next = g_strdup(path);

	for (unsigned depth = 0; next && depth <= MOST_INTERPRETERS; depth++) {
		g_autofree char *current = next;

		next = vet_one(pid, current, &program);
		program.is_script |= next != NULL;
	}
	program.runs &= !next;
	g_free(next);
	return program;
}

/* Whether it is setuid is of no concern once it runs. */
const char *gp_program_vet_running(pid_t tid)
{
	struct gp_program program = { 0 };
	int fd = gp_proc_open(tid, "exe", O_RDONLY);
	Elf *elf;

	if (fd < 0)
		return "runs a program that cannot be read";
	elf_version(EV_CURRENT);
	elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
	vet_elf(elf, &program);
	elf_end(elf);
	close(fd);
	return program.refusal;
}

const char *gp_program_unpatchable(Elf *elf)
{
	uint64_t flags = 0;

	if (!is_x86_64(elf))
		return "it is not x86-64 code";
	if (find_dynamic(elf, DT_TEXTREL, &flags) ||
	    (find_dynamic(elf, DT_FLAGS, &flags) && flags & DF_TEXTREL))
		return "the loader writes into its code (text relocations)";
	return NULL;
}
