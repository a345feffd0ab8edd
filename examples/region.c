/*
 * Measures two regions of this very program. It needs no privilege.
 *
 *	cc region.c $(pkg-config --cflags --libs gateprof) && ./a.out
 */
#include <gateprof/self.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define ROUNDS 100
#define PAGES 8

int main(void)
{
	struct gp_self_options options = { .size = sizeof(options), .events = "page-faults" };
	struct gp_view_options table = { .size = sizeof(table), .view = GP_VIEW_TABLE };
	struct gp_value_info faults = { .size = sizeof(faults) };
	size_t page = (size_t)getpagesize();
	struct gp_self_region *round, *touch;
	struct gp_result *result;
	struct gp_self *self;
	struct gp_error *error = gp_self_new(&options, &self);
	char *text;

	if (error) {
		fprintf(stderr, "%s\n", gp_error_message(error));
		gp_error_free(error);
		return 1;
	}
	round = gp_self_add(self, "round");
	touch = gp_self_add(self, "touch");
	for (int i = 0; i < ROUNDS; i++) {
		char *memory;

		gp_self_begin(round);
		memory = mmap(NULL, PAGES * page, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		if (memory == MAP_FAILED)
			abort();
		gp_self_begin(touch);
		for (size_t at = 0; at < PAGES * page; at += page)
			memory[at] = 1;
		gp_self_end(touch);
		munmap(memory, PAGES * page);
		gp_self_end(round);
	}

	result = gp_self_snapshot(self);
	if (gp_row_value(gp_result_find_gate(result, "touch"), "page-faults", &faults))
		printf("touch: %.0f page faults, %.0f a span\n", faults.total, faults.p50);
	text = gp_result_format(result, &table);
	fputs(text, stdout);
	free(text);
	gp_result_free(result);
	gp_self_free(self);
	return 0;
}
