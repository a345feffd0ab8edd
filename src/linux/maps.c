#include "linux/maps.h"

#include "base/array.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* "START-END PERMISSIONS OFFSET MAJOR:MINOR INODE PATH" */
static bool parse_line(char *line, struct gp_vma *vma)
{
	vma->start = strtoull(line, &line, 16);
	vma->end = strtoull(line + (*line == '-'), &line, 16);
	if (strlen(line) < strlen(" rwxp "))
		return false;
	vma->protection = (line[1] == 'r' ? PROT_READ : 0) | (line[2] == 'w' ? PROT_WRITE : 0) |
			  (line[3] == 'x' ? PROT_EXEC : 0);
	vma->shared = line[4] == 's';
	vma->file_offset = strtoull(line + 5, &line, 16);
	vma->major = strtoul(line, &line, 16);
	vma->minor = strtoul(line + (*line == ':'), &line, 16);
	vma->inode = strtoull(line, &line, 10);
	line += strspn(line, " ");
	vma->path = g_strndup(line, strcspn(line, "\n"));
	return true;
}

static void clear_vma(void *vma)
{
	g_free(((struct gp_vma *)vma)->path);
}

GArray *gp_proc_maps(pid_t tid)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/maps", tid);
	g_autofree char *line = NULL;
	FILE *file = fopen(path, "re");
	size_t capacity = 0;
	struct gp_vma vma;
	GArray *vmas;

	if (!file)
		return NULL;
	vmas = GP_ARRAY_OF(struct gp_vma);
	g_array_set_clear_func(vmas, clear_vma);
	while (getline(&line, &capacity, file) > 0)
		if (parse_line(line, &vma))
			g_array_append_val(vmas, vma);
	(void)fclose(file);
	return vmas;
}

uint64_t gp_vdso_in(const GArray *maps)
{
	GP_EACH(const struct gp_vma, vma, maps)
		if (!strcmp(vma->path, "[vdso]"))
			return vma->start;
	return 0;
}

static bool is_reserved(const struct gp_vma *vma)
{
	return !vma->inode && vma->protection == PROT_NONE;
}

static bool is_same_file(const struct gp_vma *a, const struct gp_vma *b)
{
	return a->inode == b->inode && a->major == b->major && a->minor == b->minor;
}

/* A copy lies inside its object, so more of the same file follows it. */
static bool is_copy_of(const struct gp_vma *vma, const struct gp_vma *original)
{
	const struct gp_vma *next = vma + 1;
	uint64_t bytes = original->end - original->start;

	return !vma->inode && vma->protection == original->protection &&
	       vma->end - vma->start == bytes && is_same_file(next, original) &&
	       next->file_offset &&
	       (!(next->protection & PROT_EXEC) ||
		next->file_offset == original->file_offset + bytes);
}

void gp_name_copied_code(GArray *maps)
{
	struct gp_vma *all = (struct gp_vma *)maps->data;

	for (unsigned i = 1; i + 1 < maps->len; i++) {
		if (!all[i].inode || !(all[i].protection & PROT_EXEC) ||
		    !is_reserved(&all[i - 1]) || !is_reserved(&all[i + 1]))
			continue;
		for (struct gp_vma *vma = all; vma + 1 < all + maps->len; vma++) {
			struct gp_vma named = all[i];

			if (!is_copy_of(vma, &all[i]))
				continue;
			named.start = vma->start;
			named.end = vma->end;
			named.path = g_strdup(named.path);
			g_free(vma->path);
			*vma = named;
			break;
		}
	}
}
