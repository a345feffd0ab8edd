/*
 * A queue of `jobs` jobs, served by three workers. Job N takes N % 7 faults in run_job() and 2 in
 * reply(); between those two its worker takes 3 that are no job's. With `us`, each job sleeps that
 * long. With `stall`, every 20th waits that many microseconds before its worker starts on it.
 * `twice` jobs are queued twice over, and `lost` more are queued and never run. It prints each
 * job's time, from just before enqueue() to just before job_done().
 */
#include "workload.h"

#include <pthread.h>

enum {
	WORKERS = 3,
	MOST_JOBS = 4096
};

struct job {
	long number;
	long long queued_ns, took_ns;
	char name[16];
};

static struct job jobs[MOST_JOBS];
static int queue[2];
static long sleep_us, stall_us;

GATED void enqueue(struct job *job, long kind)
{
	BARRIER();
}

GATED void log_job(void)
{
	take_faults(1);
}

GATED void run_job(struct job *job)
{
	take_faults(job->number % 7);
	if (sleep_us)
		usleep((useconds_t)sleep_us);
	BARRIER();
}

GATED void job_done(long status, struct job *job)
{
	BARRIER();
}

/* The job ends inside it. */
GATED void reply(long status, long size, struct job *job)
{
	log_job();
	job->took_ns = clock_ns(CLOCK_MONOTONIC) - job->queued_ns;
	job_done(0, job);
	take_faults(1);
}

static void *work(void *unused)
{
	long number;

	while (read(queue[0], &number, sizeof(number)) == sizeof(number)) {
		if (stall_us && number % 20 == 19)
			usleep((useconds_t)stall_us);
		run_job(&jobs[number]);
		take_faults(3);
		reply(0, 0, &jobs[number]);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	long count = parameter(argv, "jobs", 70), lost = parameter(argv, "lost", 0);
	long twice = parameter(argv, "twice", 0), gap_us = parameter(argv, "gap", 100);
	pthread_t workers[WORKERS];
	struct job warm_up = { 1 };

	REQUIRE(count <= MOST_JOBS && pipe(queue) == 0);
	/* So that no job takes the faults of code and data that are used for the first time. */
	memset(jobs, 0, sizeof(jobs));
	run_job(&warm_up);
	reply(0, 0, &warm_up);
	usleep(1);
	sleep_us = parameter(argv, "us", 0);
	stall_us = parameter(argv, "stall", 0);
	for (int i = 0; i < WORKERS; i++)
		REQUIRE(pthread_create(&workers[i], NULL, work, NULL) == 0);
	for (long i = 0; i < count; i++) {
		jobs[i] = (struct job){ i, clock_ns(CLOCK_MONOTONIC) };
		(void)snprintf(jobs[i].name, sizeof(jobs[i].name), "job number %d",
			       (int)i % MOST_JOBS);
		enqueue(&jobs[i], i % 7);
		if (i < twice)
			enqueue(&jobs[i], i % 7);
		REQUIRE(write(queue[1], &i, sizeof(i)) == sizeof(i));
		usleep((useconds_t)gap_us);
	}
	close(queue[1]);
	for (int i = 0; i < WORKERS; i++)
		pthread_join(workers[i], NULL);
	for (long i = 1; i <= lost; i++)
		enqueue((struct job *)i, 0); /* NOLINT(performance-no-int-to-ptr) */
	for (long i = 0; i < count; i++)
		printf("%lld\n", jobs[i].took_ns);
	return 0;
}
