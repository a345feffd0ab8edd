#pragma once

#include "workload.h"

/* Unlike getrusage(), this forgets what the process held before exec(). */
static inline long peak_kib(void)
{
	FILE *status = fopen("/proc/self/status", "r");
	char line[256];
	long kib = 0;

	REQUIRE(status);
	while (fgets(line, sizeof(line), status))
		if (strncmp(line, "VmHWM:", 6) == 0)
			kib = strtol(line + 6, NULL, 10);
	(void)fclose(status);
	return kib;
}
