/*
 * Like a JVM: it reserves room for generated code, maps many libraries below that, and on SIGUSR1
 * has another thread commit a part of the room. It prints whether it was ever sent SIGCONT.
 */
#include "workload.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>

#define LIBRARIES 48
#define ROOM_BYTES (64L << 20)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

GATED void work(void)
{
	BARRIER();
}

static pthread_barrier_t told;

static void *commit(void *room)
{
	pthread_barrier_wait(&told);
	REQUIRE(mmap(room, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, ANONYMOUS | MAP_FIXED, -1,
		     0) == room);
	return NULL;
}

int main(int argc, char **argv)
{
	char *next = mmap(NULL, 2 * ROOM_BYTES, PROT_NONE, ANONYMOUS, -1, 0);
	char *room = next + ROOM_BYTES;
	pthread_t thread;
	sigset_t signals;

	for (int i = 0; i < LIBRARIES; i++) {
		int fd = open(argv[1], O_RDONLY);
		struct stat file;

		REQUIRE(!fstat(fd, &file));
		REQUIRE(mmap(next, file.st_size, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, fd,
			     0) == next);
		next += ROOM_BYTES / 64;
	}
	sigemptyset(&signals);
	sigaddset(&signals, SIGCONT);
	sigaddset(&signals, SIGUSR1);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	pthread_barrier_init(&told, NULL, 2);
	REQUIRE(!pthread_create(&thread, NULL, commit, room));
	announce_and_wait("ready");
	pthread_barrier_wait(&told);
	pthread_join(thread, NULL);
	work();
	sigpending(&signals);
	puts(sigismember(&signals, SIGCONT) ? "continued" : "left alone");
	return 0;
}
