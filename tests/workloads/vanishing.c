/*
 * Runs a library whose file is gone by the time that anyone reads the recording.
 *
 *	vanishing memfd|unlink LIBRARY
 *
 * Built with -DLIBRARY, this is that library. Its fleeting() takes 100 page faults.
 */
#include "workload.h"

#ifdef LIBRARY
GATED void fleeting(void)
{
	take_faults(100);
}
#else
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/sendfile.h>

int main(int argc, char **argv)
{
	int in_memory = strcmp(argv[1], "memfd") == 0;
	int copy = in_memory ? memfd_create("plugin", 0) : open("copy.so", O_RDWR | O_CREAT, 0755);
	char path[64] = "./copy.so";
	void (*fleeting)(void);

	REQUIRE(sendfile(copy, open(argv[2], O_RDONLY), NULL, 1 << 30) > 0);
	if (in_memory)
		(void)snprintf(path, sizeof(path), "/proc/self/fd/%d", copy);
	fleeting = (void (*)(void))dlsym(dlopen(path, RTLD_NOW), "fleeting");
	REQUIRE(fleeting && (in_memory || unlink(path) == 0));
	fleeting();
	announce_and_wait("ran");
	return 0;
}
#endif
