/* Calls of every kind under batch(), in numbers that are known by construction. */
#include "workload.h"

#include <dlfcn.h>
#include <pthread.h>

static volatile long sink;

#define FUNCTION extern "C" GATED void

FUNCTION leaf(void)
{
	sink = sink + 1;
}

#ifdef PLUGIN
FUNCTION plugin(void)
{
	leaf();
	leaf();
	BARRIER();
}
#else
struct Shape {
	virtual void draw() = 0;
};

struct Square : Shape {
	GATED void draw() override
	{
		leaf();
		BARRIER();
	}
};

static void (*volatile pointer)(void) = leaf;
static Shape *volatile shape;
static long batches, depth;

FUNCTION tail(void)
{
	sink = 1;
	leaf();
}

FUNCTION tail_by_pointer(void)
{
	sink = 2;
	pointer();
}

FUNCTION tail_to_library(void)
{
	sink = 3;
	getppid();
}

FUNCTION recurse(long levels) /* NOLINT(misc-no-recursion) */
{
	if (levels > 1)
		recurse(levels - 1);
	leaf();
	BARRIER();
}

FUNCTION thrower(void)
{
	throw 1;
}

FUNCTION passer(void)
{
	thrower();
	BARRIER();
}

FUNCTION catcher(void)
{
	try {
		passer();
	} catch (int) {
		leaf();
	}
	BARRIER();
}

FUNCTION touch(void)
{
	take_faults(7);
}

FUNCTION doze(void)
{
	usleep(20000);
	BARRIER();
}

/* A function of one byte, with no unwinding rules and the next function right behind it. */
__asm__(".text; .p2align 4; .type before, @function; before: .fill 200, 1, 0x90; ret; .size "
	"before, . - before;"
	".globl cramped; .type cramped, @function; cramped: ret; .size cramped, 1;"
	".type after, @function; after: .fill 200, 1, 0x90; ret; .size after, . - after");
extern "C" void cramped(void);

FUNCTION batch(long number)
{
	for (int i = 0; i < 5; i++)
		pointer();
	for (int i = 0; i < 3; i++)
		shape->draw();
	tail();
	tail_by_pointer();
	tail_to_library();
	recurse(depth);
	catcher();
	cramped();
	touch();
	if (number == 2)
		doze();
	BARRIER();
}

FUNCTION load(const char *path)
{
	void *library = dlopen(path, RTLD_NOW);

	REQUIRE(library);
	((void (*)(void))dlsym(library, "plugin"))();
	BARRIER();
}

extern "C" GATED void *work(void *)
{
	for (long i = 0; i < batches; i++)
		batch(i);
	return NULL;
}

int main(int, char **argv)
{
	static Square square;
	pthread_t thread;

	shape = &square;
	batches = parameter(argv, "batches", 10);
	depth = parameter(argv, "depth", 3);
	if (parameter(argv, "wait", 0))
		announce_and_wait("ready");
	REQUIRE(!pthread_create(&thread, NULL, work, NULL));
	pthread_join(thread, NULL);
	work(NULL);
	if (argv[1] && strstr(argv[1], ".so"))
		load(argv[1]);
	return 0;
}
#endif
