#include "engine/inline/channel.h"

#include "arch/rewriter.h"
#include "base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define BEAT_NS 20000000
#define SHORTEST_BASELINE_NS 1000000
#define MOST_DRIFT_NS 250
#define FIXED_SIZE (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

static struct gp_moment now(void)
{
	struct gp_moment best = { 0 };
	uint64_t narrowest = UINT64_MAX;

	for (int i = 0; i < 4; i++) {
		uint64_t before = gp_rewriter.read_ticks();
		uint64_t ns = gp_now_ns();
		uint64_t width = gp_rewriter.read_ticks() - before;

		if (width < narrowest) {
			narrowest = width;
			best = (struct gp_moment){ before + width / 2, ns };
		}
	}
	return best;
}

static struct gp_error *failure(const char *what)
{
	return gp_error_errno(errno, "use --engine kernel", "cannot %s for the inline engine",
			      what);
}

static struct gp_error *make_file(struct gp_channel *channel, enum gp_shared_file file,
				  const char *name, size_t size, int seals, void **memory)
{
	int fd = channel->fds[file] = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	struct stat status;

	if (fd < 0 || ftruncate(fd, (off_t)size) || fstat(fd, &status))
		return failure("make a file in memory");
	channel->inodes[file] = status.st_ino;
	*memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (*memory == MAP_FAILED) {
		*memory = NULL;
		return failure("map shared memory");
	}
	return fcntl(fd, F_ADD_SEALS, seals) ? failure("seal a file") : NULL;
}

static struct gp_error *make_files(struct gp_channel *channel, size_t arena_bytes)
{
	GP_TRY(make_file(channel, GP_FILE_CONTROL, GP_CONTROL_NAME, GP_CONTROL_BYTES,
			 FIXED_SIZE | F_SEAL_FUTURE_WRITE, (void **)&channel->control));
	channel->control->arena_bytes = arena_bytes;
	channel->control->used_bytes = sizeof(struct gp_control_file);
	return make_file(channel, GP_FILE_ARENA, "gateprof-arena", arena_bytes, FIXED_SIZE,
			 (void **)&channel->arena);
}

struct gp_error *gp_channel_new(bool delivers, struct gp_channel **out)
{
	g_autoptr(gp_channel) channel = g_new0(struct gp_channel, 1);

	memset(channel->fds, -1, sizeof(channel->fds));
	channel->first = now();

	channel->ready_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (channel->ready_fd < 0)
		return failure("make an eventfd");
	GP_TRY(make_files(channel,
			  delivers ? sizeof(struct gp_arena) : offsetof(struct gp_arena, rings)));
	channel->control->delivers = delivers;
	*out = g_steal_pointer(&channel);
	return NULL;
}

void gp_channel_wake(void *word)
{
	syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

/*
 * Turns the agents' futex into a descriptor, and holds `life` as a robust futex, which the kernel
 * marks when this thread ends, however it does.
 */
static void *keep(void *context)
{
	struct gp_channel *channel = context;
	static __thread struct robust_list_head list;
	static __thread struct robust_list entry;
	const struct timespec beat = { .tv_nsec = BEAT_NS };
	uint32_t heard = 0;

	entry.next = &list.list;
	list.list.next = &entry;
	list.futex_offset = (long)((uintptr_t)&channel->control->life - (uintptr_t)&entry);
	syscall(SYS_set_robust_list, &list, sizeof(list));
	GP_POKE(channel->control->life, gettid());
	gp_channel_wake(&channel->control->life);
	for (uint32_t beats = 1; !GP_PEEK(channel->stopping); beats++) {
		uint32_t rung = GP_PEEK(channel->arena->doorbell);

		GP_POKE(channel->control->heartbeat, beats);
		if (rung != heard)
			__sync_bool_compare_and_swap(&channel->control->service, GP_SERVICE_IDLE,
						     GP_SERVICE_WANTED);
		/* service() also has chores that nobody rings for. */
		eventfd_write(channel->ready_fd, 1);
		heard = rung;
		syscall(SYS_futex, &channel->arena->doorbell, FUTEX_WAIT, heard, &beat, NULL, 0);
	}
	return NULL;
}

struct gp_error *gp_channel_start(struct gp_channel *channel)
{
	uint64_t elapsed_ns = gp_now_ns() - channel->first.ns;
	sigset_t all, before;

	if (elapsed_ns < SHORTEST_BASELINE_NS)
		g_usleep((SHORTEST_BASELINE_NS - elapsed_ns) / 1000);
	gp_channel_sync(channel);
	channel->control->ns_per_tick = channel->ns_per_tick;
	channel->control->heartbeat = 1;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	errno = pthread_create(&channel->keeper, NULL, keep, channel);
	channel->keeping = !errno;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (!channel->keeping)
		return failure("start a thread");
	while (!GP_PEEK(channel->control->life))
		syscall(SYS_futex, &channel->control->life, FUTEX_WAIT, 0, NULL, NULL, 0);
	return NULL;
}

void gp_channel_begin_service(struct gp_channel *channel)
{
	eventfd_t unused;

	GP_POKE(channel->control->service, GP_SERVICE_BUSY);
	GP_POKE(channel->control->stall, 0);
	eventfd_read(channel->ready_fd, &unused);
}

void gp_channel_end_service(struct gp_channel *channel)
{
	GP_POKE(channel->control->service, GP_SERVICE_IDLE);
}

void gp_channel_stop(struct gp_channel *channel)
{
	if (!channel->keeping)
		return;
	GP_POKE(channel->stopping, true);
	__atomic_fetch_add(&channel->arena->doorbell, 1, __ATOMIC_SEQ_CST);
	gp_channel_wake(&channel->arena->doorbell);
	pthread_join(channel->keeper, NULL);
	channel->keeping = false;
}

void gp_channel_free(struct gp_channel *channel)
{
	if (!channel)
		return;
	gp_channel_stop(channel);
	if (channel->arena)
		munmap(channel->arena, channel->control->arena_bytes);
	if (channel->control)
		munmap(channel->control, GP_CONTROL_BYTES);
	for (unsigned file = 0; file < GP_FILES; file++)
		if (channel->fds[file] >= 0)
			close(channel->fds[file]);
	if (channel->ready_fd >= 0)
		close(channel->ready_fd);
	g_free(channel);
}

uint32_t gp_channel_add(struct gp_channel *channel, const void *data, size_t size)
{
	size_t offset = (channel->control->used_bytes + 7) & ~(size_t)7;

	if (offset + size >= GP_CONTROL_BYTES) {
		channel->control->used_bytes = GP_CONTROL_BYTES;
		return 0;
	}
	if (size)
		memcpy((char *)channel->control + offset, data, size);
	channel->control->used_bytes = offset + size;
	return offset;
}

/*
 * Each new tie moves the converted times by a little, and could so put a key's --off before its
 * --on. The tie is therefore kept until it has drifted. The longer the run, the better the rate is
 * known, and the rarer that becomes.
 */
void gp_channel_sync(struct gp_channel *channel)
{
	struct gp_moment moment = now();
	int64_t drift_ns = (int64_t)(gp_channel_monotonic_ns(channel, moment.ticks) - moment.ns);

	if (channel->ns_per_tick && ABS(drift_ns) <= MOST_DRIFT_NS)
		return;
	channel->latest = moment;
	channel->ns_per_tick = ((unsigned __int128)(moment.ns - channel->first.ns) << 32) /
			       (moment.ticks - channel->first.ticks);
}

uint64_t gp_channel_monotonic_ns(const struct gp_channel *channel, uint64_t ticks)
{
	__int128 ahead = (int64_t)(ticks - channel->latest.ticks);

	return channel->latest.ns + (uint64_t)(ahead * channel->ns_per_tick >> 32);
}
