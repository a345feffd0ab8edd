#include "linux/kallsyms.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

struct gp_kallsyms {
	FILE *file;
	char line[1024];
	char buffer[16384]; /* /proc suggests a kilobyte, which makes for thousands of reads */
};

/* "ADDRESS TYPE NAME", and for a module a tab and "[MODULE]". */
bool gp_kallsyms_parse(char *line, struct gp_kallsym *symbol)
{
	char *module;

	*symbol = (struct gp_kallsym){ .address = g_ascii_strtoull(line, &line, 16) };
	if (line[0] != ' ' || !line[1] || line[2] != ' ')
		return false;
	symbol->type = line[1];
	symbol->name = line + 3;
	line += 3 + strcspn(line + 3, " \t\r\n");
	module = strchr(line, '[');
	*line = '\0';
	if (module) {
		module[strcspn(module, "]")] = '\0';
		symbol->module = module + 1;
	}
	return *symbol->name != '$' && !g_str_has_prefix(symbol->name, "__pfx_") &&
	       !g_str_has_prefix(symbol->name, "__cfi_");
}

struct gp_error *gp_kallsyms_open(struct gp_kallsyms **out)
{
	FILE *file = fopen(GP_KALLSYMS_PATH, "re");

	if (!file)
		return gp_error_errno(errno, NULL, "cannot read " GP_KALLSYMS_PATH);
	*out = g_new(struct gp_kallsyms, 1);
	(*out)->file = file;
	(void)setvbuf(file, (*out)->buffer, _IOFBF, sizeof((*out)->buffer));
	return NULL;
}

void gp_kallsyms_free(struct gp_kallsyms *symbols)
{
	if (symbols)
		(void)fclose(symbols->file);
	g_free(symbols);
}

bool gp_kallsyms_next(struct gp_kallsyms *symbols, struct gp_kallsym *symbol)
{
	while (fgets(symbols->line, sizeof(symbols->line), symbols->file))
		if (gp_kallsyms_parse(symbols->line, symbol))
			return true;
	return false;
}

void gp_kallsyms_rewind(struct gp_kallsyms *symbols)
{
	rewind(symbols->file);
}

/* _text is preferred to _stext where both have one address. */
uint64_t gp_kallsyms_text_start(const char **symbol)
{
	g_autoptr(gp_kallsyms) symbols = NULL;
	g_autoptr(gp_error) error = gp_kallsyms_open(&symbols);
	struct gp_kallsym next;
	uint64_t start = 0;

	while (!error && gp_kallsyms_next(symbols, &next) && (!start || next.address == start)) {
		bool is_text = g_str_equal(next.name, "_text");

		if (!is_text && !g_str_equal(next.name, "_stext"))
			continue;
		*symbol = is_text ? "_text" : "_stext";
		start = next.address;
		if (!start || is_text)
			break;
	}
	return start;
}
