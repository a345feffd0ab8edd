/*
 * A JIT compiler for x86-64. It puts the function `first` at an address and calls it 30 times, and
 * then `second` at the same address, 50 times. Each call takes one page fault. With dump=1 it names
 * them in a jitdump; otherwise they lie apart, and it names them in /tmp/perf-PID.map.
 */
#include "workload.h"

#include <fcntl.h>
#include <stdint.h>

/* push %rbp; mov %rsp,%rbp; movb $1,(%rdi); pop %rbp; ret */
static const unsigned char code[] = { 0x55, 0x48, 0x89, 0xe5, 0xc6, 0x07, 0x01, 0x5d, 0xc3 };
static int names, dump;

static void put(const void *bytes, size_t size)
{
	REQUIRE(write(names, bytes, size) == (ssize_t)size);
}

static void announce(const char *name, uint64_t at)
{
	struct {
		uint32_t kind, size;
		uint64_t time_ns;
		uint32_t pid, tid;
		uint64_t vma, address, code_size, index;
	} load = { 0,
		   sizeof(load) + strlen(name) + 1 + sizeof(code),
		   clock_ns(CLOCK_MONOTONIC),
		   getpid(),
		   getpid(),
		   at,
		   at,
		   sizeof(code),
		   *name };

	if (!dump) {
		dprintf(names, "%lx %zx %s\n", (unsigned long)at, sizeof(code), name);
		return;
	}
	put(&load, sizeof(load));
	put(name, strlen(name) + 1);
	put(code, sizeof(code));
}

GATED void compile_and_call(const char *name, char *at, int calls)
{
	memcpy(at, code, sizeof(code));
	announce(name, (uint64_t)at);
	while (calls--) {
		char *page = mmap(NULL, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

		((void (*)(char *))at)(page);
		munmap(page, 1);
	}
}

int main(int argc, char **argv)
{
	const uint32_t header[10] = { 0x4A695444, 1, sizeof(header), 62, 0, getpid() };
	char path[64], *at = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
				  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	dump = (int)parameter(argv, "dump", 0);
	(void)snprintf(path, sizeof(path), dump ? "jit-%d.dump" : "/tmp/perf-%d.map", getpid());
	names = open(path, O_RDWR | O_CREAT | O_TRUNC, 0644);
	REQUIRE(at != MAP_FAILED && names >= 0);
	if (dump) {
		put(header, sizeof(header));
		REQUIRE(mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, names, 0) != MAP_FAILED);
	}
	compile_and_call("first", at, 30);
	compile_and_call("second", dump ? at : at + 64, 50);
	announce_and_wait("ran");
	return 0;
}
