/* Sends `n` UDP packets to itself over loopback, from send_packet(), and receives each. */
#include "workload.h"

#include <arpa/inet.h>
#include <sys/socket.h>

static struct sockaddr_in address = { .sin_family = AF_INET };

GATED void send_packet(int fd)
{
	REQUIRE(sendto(fd, "x", 1, 0, (struct sockaddr *)&address, sizeof(address)) == 1);
}

int main(int argc, char **argv)
{
	int fd = socket(AF_INET, SOCK_DGRAM, 0);
	socklen_t size = sizeof(address);
	long packets = parameter(argv, "n", 100000);
	long long start_ns;
	char byte;

	address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	REQUIRE(bind(fd, (struct sockaddr *)&address, size) == 0);
	REQUIRE(getsockname(fd, (struct sockaddr *)&address, &size) == 0);
	start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	for (long n = packets; n > 0; n--) {
		send_packet(fd);
		REQUIRE(recv(fd, &byte, 1, 0) == 1);
	}
	if (parameter(argv, "timed", 0))
		printf("%lld\n", (clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns) / packets);
	return 0;
}
