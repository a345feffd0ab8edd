/* For the modelled PMU: a region of 1,000 events, 1,000 times. Takes an event list. */
#include "retire.h"
#include "workload.h"

#include <gateprof/self.h>

int main(int argc, char **argv)
{
	struct gp_self_options options = { sizeof(options), argv[1], NULL };
	struct gp_view_options json = { .size = sizeof(json), .view = GP_VIEW_JSON };
	struct gp_self_region *region;
	struct gp_self *self;

	REQUIRE(argc == 2 && !gp_self_new(&options, &self));
	region = gp_self_add(self, "work");
	for (int i = 0; i < 1000; i++) {
		gp_self_begin(region);
		retire(1000);
		gp_self_end(region);
		retire(300);
	}
	fputs(gp_result_format(gp_self_snapshot(self), &json), stdout);
	return 0;
}
