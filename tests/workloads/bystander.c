/*
 * Prints its id and "ready", and until SIGUSR1 does things that a profiler could spoil: it leaves
 * work() by longjmp, and reads zeroes and random bytes, which nothing but a signal cuts short.
 */
#include "workload.h"

#include <fcntl.h>
#include <setjmp.h>
#include <sys/random.h>
#include <sys/uio.h>

static jmp_buf landing;
static char buffer[1 << 20];

GATED void work(void)
{
	longjmp(landing, 1);
}

static void jump(void)
{
	if (!setjmp(landing))
		work();
}

static void read_whole(int fd)
{
	struct iovec vector = { buffer, sizeof(buffer) };

	REQUIRE(read(fd, buffer, sizeof(buffer)) == sizeof(buffer));
	REQUIRE(readv(fd, &vector, 1) == sizeof(buffer));
}

int main(int argc, char **argv)
{
	int zeroes = open("/dev/zero", O_RDONLY), noise = open("/dev/urandom", O_RDONLY);
	sigset_t told;

	sigemptyset(&told);
	sigaddset(&told, SIGUSR1);
	sigprocmask(SIG_BLOCK, &told, NULL);
	printf("%d ready\n", getpid());
	fflush(stdout);
	do {
		jump();
		read_whole(zeroes);
		read_whole(noise);
		REQUIRE(getrandom(buffer, sizeof(buffer), 0) == sizeof(buffer));
	} while (sigtimedwait(&told, NULL, &(struct timespec){ 0 }) < 0);
	jump();
	puts("done");
	return 0;
}
