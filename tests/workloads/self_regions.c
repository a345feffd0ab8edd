/* Measures regions of itself through libgateprof, and prints the result. Takes an event list. */
#include "workload.h"

#include <errno.h>
#include <gateprof/self.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static struct gp_self *self;

static void span(const char *name, long faults)
{
	struct gp_self_region *region = gp_self_add(self, name);

	errno = EDOM;
	gp_self_begin(region);
	REQUIRE(errno == EDOM);
	take_faults(faults);
	gp_self_end(region);
}

static void recurse(struct gp_self_region *region, int depth)
{
	gp_self_begin(region);
	take_faults(1);
	if (depth > 1)
		recurse(region, depth - 1);
	gp_self_end(region);
}

static void overlap(void)
{
	struct gp_self_region *first = gp_self_add(self, "first");
	struct gp_self_region *second = gp_self_add(self, "second");

	gp_self_end(first);
	gp_self_begin(first);
	take_faults(1);
	gp_self_begin(second);
	take_faults(10);
	gp_self_end(first);
	take_faults(100);
	gp_self_end(second);
}

static void *intrude(void *region)
{
	gp_self_begin(region);
	gp_self_end(region);
	return NULL;
}

static void leave_the_thread(void)
{
	struct gp_self_region *region = gp_self_add(self, "foreign");
	struct gp_row_info info = { .size = sizeof(info) };
	pthread_t thread;
	int status;

	REQUIRE(pthread_create(&thread, NULL, intrude, region) == 0);
	pthread_join(thread, NULL);
	if (fork() == 0) {
		intrude(region);
		gp_row_describe(gp_result_find_gate(gp_self_snapshot(self), "foreign"), &info);
		_exit(info.missed == 2 && info.spans == 0 ? 0 : 1);
	}
	REQUIRE(wait(&status) > 0 && status == 0);
}

static void measure(void)
{
	struct gp_self_region *outer = gp_self_add(self, "outer");
	struct gp_self_region *sleeps = gp_self_add(self, "sleeps");
	struct gp_self_region *reads = gp_self_add(self, "reads");

	for (int round = 0; round < 50; round++) {
		gp_self_begin(outer);
		take_faults(2);
		span("inner", 5);
		span("empty", 0);
		gp_self_end(outer);
		take_faults(7);
	}
	recurse(gp_self_add(self, "recursive"), 4);
	overlap();
	gp_self_begin(reads);
	for (int i = 0; i < 3; i++)
		syscall(SYS_read, -1, NULL, 0);
	gp_self_end(reads);
	gp_self_begin(sleeps);
	for (int i = 0; i < 3; i++)
		usleep(20000);
	gp_self_end(sleeps);
	gp_self_begin(gp_self_add(self, "open"));
	take_faults(3);
}

int main(int argc, char **argv)
{
	struct gp_self_options options = { sizeof(options), argv[1], NULL };
	struct gp_view_options json = { .size = sizeof(json), .view = GP_VIEW_JSON };
	struct gp_error *error = gp_self_new(&options, &self);

	if (error) {
		fputs(gp_error_text(error), stderr);
		return 125;
	}
	if (argc > 2) {
		leave_the_thread();
	} else {
		/* Maps the code that the regions call, which would otherwise fault inside one. */
		take_faults(1);
		measure();
	}
	fputs(gp_result_format(gp_self_snapshot(self), &json), stdout);
	return 0;
}
