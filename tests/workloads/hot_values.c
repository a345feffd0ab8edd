/*
 * Serves `calls` requests as fast as it can: enqueue(), serve() and finish() each do next to
 * nothing. Prints the nanoseconds on the clock that a request took in the best tenth of the run.
 */
#include "workload.h"

enum {
	PARTS = 10,
	REQUESTS = 64
};

struct request {
	long number;
	const char *method;
};

static volatile long sum;

GATED void enqueue(struct request *request)
{
	sum += request->number;
}

GATED void serve(struct request *request, const char *method)
{
	sum += request->number;
}

GATED void finish(struct request *request)
{
	sum -= request->number;
}

int main(int argc, char **argv)
{
	static const char *const methods[] = { "GET", "POST", "OPTIONS", "/api/v1/orders" };
	struct request *requests = calloc(REQUESTS, sizeof(*requests));
	long each = parameter(argv, "calls", 1000000) / PARTS;
	double best = 0;

	REQUIRE(requests);
	for (long i = 0; i < REQUESTS; i++)
		requests[i] = (struct request){ i, strdup(methods[i % 4]) };
	for (int part = 0; part < PARTS; part++) {
		long long start = clock_ns(CLOCK_MONOTONIC);
		double call_ns;

		for (long i = 0; i < each; i++) {
			struct request *request = &requests[i % REQUESTS];

			enqueue(request);
			serve(request, request->method);
			finish(request);
		}
		call_ns = (double)(clock_ns(CLOCK_MONOTONIC) - start) / (double)each;
		best = !part || call_ns < best ? call_ns : best;
	}
	printf("%.2f ns a call\n", best);
	return 0;
}
