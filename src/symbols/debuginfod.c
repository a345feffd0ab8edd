#include "symbols/debuginfod.h"

#include <dlfcn.h>
#include <elfutils/debuginfod.h>
#include <errno.h>
#include <gateprof/symbols.h>
#include <stdatomic.h>

/* The client's own limit is 90 s, which a user takes for a hang. */
#define SILENCE_LIMIT_US (5 * G_TIME_SPAN_SECOND)

/* The client is loaded on demand: with its TLS libraries it would double every start-up. */
#define CLIENT(name) ((typeof(name) *)dlsym(library(), #name))

static _Atomic(gp_download_watcher *) watcher;
/* Servers that were silent once are not waited for again. */
static atomic_bool gave_up;

struct transfer {
	struct gp_download download;
	int64_t heard_us; /* when the last byte came */
	bool announced;
};

void gp_watch_downloads(gp_download_watcher *watch)
{
	watcher = watch;
}

bool gp_debuginfod_is_set(void)
{
	const char *urls = g_getenv(DEBUGINFOD_URLS_ENV_VAR);

	return urls && urls[strspn(urls, " ")];
}

static void *library(void)
{
	static _Atomic(void *) handle;

	if (!handle)
		handle = dlopen(DEBUGINFOD_SONAME, RTLD_LAZY);
	return handle;
}

static void announce(struct transfer *transfer)
{
	gp_download_watcher *watch = watcher;

	transfer->announced = true;
	if (watch)
		watch(&transfer->download);
}

/* Called at least once a second, and only for what is not in the cache. 1 ends the transfer. */
static int progress(debuginfod_client *client, long done, long total)
{
	struct transfer *transfer = CLIENT(debuginfod_get_user_data)(client);
	int64_t now_us = g_get_monotonic_time();

	if (gave_up)
		return 1;
	/* Until a server has answered, `done` counts the client's own loops. */
	if (CLIENT(debuginfod_get_url)(client) && (uint64_t)done != transfer->download.bytes) {
		transfer->download.bytes = done;
		transfer->download.total_bytes = MAX(total, 0);
		transfer->heard_us = now_us;
	}
	announce(transfer);
	return !g_getenv(DEBUGINFOD_TIMEOUT_ENV_VAR) &&
	       now_us - transfer->heard_us > SILENCE_LIMIT_US;
}

int gp_debuginfod_open(GBytes *build_id, const char *what, const char *name)
{
	debuginfod_client *client =
		build_id && gp_debuginfod_is_set() && library() ? CLIENT(debuginfod_begin)() : NULL;
	struct transfer transfer = { { .name = name }, g_get_monotonic_time() };
	const uint8_t *id;
	size_t size;
	int fd;

	if (!client)
		return -1;
	id = g_bytes_get_data(build_id, &size);
	CLIENT(debuginfod_set_user_data)(client, &transfer);
	CLIENT(debuginfod_set_progressfn)(client, progress);
	if (g_str_equal(what, "debuginfo"))
		fd = CLIENT(debuginfod_find_debuginfo)(client, id, (int)size, NULL);
	else if (g_str_equal(what, "executable"))
		fd = CLIENT(debuginfod_find_executable)(client, id, (int)size, NULL);
	else
		fd = CLIENT(debuginfod_find_source)(client, id, (int)size, what, NULL);
	CLIENT(debuginfod_end)(client);
	transfer.download.state = fd >= 0 ? GP_DOWNLOAD_DONE : GP_DOWNLOAD_ABSENT;
	if (fd < 0 &&
	    (fd == -ETIME || g_get_monotonic_time() - transfer.heard_us > SILENCE_LIMIT_US)) {
		transfer.download.state = GP_DOWNLOAD_TIMED_OUT;
		gave_up = true;
	} else if (fd < 0 && fd != -ENOENT) {
		transfer.download.state = GP_DOWNLOAD_FAILED;
	}
	if (transfer.announced)
		announce(&transfer);
	return MAX(fd, -1);
}
