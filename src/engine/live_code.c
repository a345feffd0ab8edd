#include "engine/live_code.h"

#include "base/array.h"
#include "engine/inline/protocol.h"
#include "linux/maps.h"
#include "linux/proc.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define PROBED_BYTES 5 /* the length of a jump */
#define MAX_GUESSES 1024
#define WINDOW_BYTES 4096
#define X86_BREAKPOINT 0xcc
#define X86_CALL 0xe8

struct gp_live_code {
	int memory;
	GArray *maps; /* struct gp_vma */

	/* The bytes that were read last, and the file that was asked about last. */
	uint64_t window_start;
	size_t window_size;
	uint8_t window[WINDOW_BYTES + PROBED_BYTES];
	const struct gp_object *object;
	uint64_t inode;
};

struct gp_live_code *gp_live_code_open(pid_t pid)
{
	struct gp_live_code *live = g_new0(struct gp_live_code, 1);

	/* In this order: should an exec come between, the old memory reads as absent. */
	live->memory = gp_proc_open(pid, "mem", O_RDONLY);
	live->maps = live->memory >= 0 ? gp_proc_maps(pid) : NULL;
	if (!live->maps)
		g_clear_pointer(&live, gp_live_code_free);
	return live;
}

void gp_live_code_free(struct gp_live_code *live)
{
	if (!live)
		return;
	if (live->memory >= 0)
		close(live->memory);
	g_clear_pointer(&live->maps, g_array_unref);
	g_free(live);
}

static uint64_t inode_of(const struct gp_object *object)
{
	struct stat status;

	return fstat(gp_object_fd(object), &status) ? UINT64_MAX : status.st_ino;
}

/* Not by device: on overlayfs and btrfs, /proc and stat() name different ones. */
static bool maps_file(const struct gp_vma *vma, const struct gp_object *object, uint64_t inode)
{
	return vma->inode == inode || !g_strcmp0(vma->path, gp_object_real_path(object));
}

/* That one mapping of the file is one of the object's segments. */
struct guess {
	const struct gp_vma *vma;
	uint64_t bias;
};

static GArray *guess_biases(const struct gp_live_code *live, struct gp_object *object)
{
	uint64_t inode = inode_of(object), page_mask = ~(uint64_t)(getpagesize() - 1);
	GArray *guesses = GP_ARRAY_OF(struct guess);

	GP_EACH(const struct gp_vma, vma, live->maps) {
		if (!maps_file(vma, object, inode))
			continue;
		GP_EACH(const struct gp_segment, segment, gp_object_segments(object)) {
			bool has_code = segment->executable && (vma->protection & PROT_EXEC) &&
					vma->file_offset - segment->offset < segment->size;
			struct guess guess = { vma, vma->start - vma->file_offset +
							    segment->offset - segment->address };

			/* A segment is mapped from its first page on, unless that was remapped. */
			if (has_code || vma->file_offset == (segment->offset & page_mask))
				g_array_append_val(guesses, guess);
		}
	}
	return guesses;
}

static unsigned votes_for(const GArray *guesses, uint64_t bias)
{
	unsigned votes = 0;

	GP_EACH(const struct guess, guess, guesses)
		votes += guess->bias == bias;
	return votes;
}

/* Two segments can start in one page of the file. A mapping is the one that others agree with. */
GArray *gp_live_code_biases(const struct gp_live_code *live, struct gp_object *object)
{
	g_autoptr(GArray) guesses = guess_biases(live, object);
	GArray *biases = GP_ARRAY_OF(uint64_t);

	g_array_set_size(guesses, MIN(guesses->len, MAX_GUESSES));
	GP_EACH(const struct guess, guess, guesses) {
		bool is_new_and_best = true;

		GP_EACH(const uint64_t, bias, biases)
			is_new_and_best &= *bias != guess->bias;
		GP_EACH(const struct guess, rival, guesses)
			if (is_new_and_best && rival->vma == guess->vma)
				is_new_and_best = votes_for(guesses, rival->bias) <=
						  votes_for(guesses, guess->bias);
		if (is_new_and_best)
			g_array_append_val(biases, guess->bias);
	}
	return biases;
}

static int compare_to_vma(const void *address, const void *element)
{
	const struct gp_vma *vma = element;

	return *(const uint64_t *)address < vma->start ? -1
						       : *(const uint64_t *)address >= vma->end;
}

/* Returns how many of the bytes at `address` are in `code`. */
static size_t read_code(struct gp_live_code *live, uint64_t address, uint8_t *code)
{
	size_t offset = address % WINDOW_BYTES, size;

	if (live->window_start != address - offset || !live->window_size) {
		live->window_start = address - offset;
		ssize_t got = pread(live->memory, live->window, sizeof(live->window),
				    (off_t)live->window_start);

		live->window_size = MAX(got, 0);
	}
	size = offset < live->window_size ? MIN(live->window_size - offset, PROBED_BYTES) : 0;
	memcpy(code, live->window + offset, size);
	return size;
}

/* How many bytes of `code` are a breakpoint that stands for `original`, or 0. */
static size_t breakpoint_size(const uint8_t *code, const uint8_t *original)
{
#ifdef __x86_64__
	/* Linux 6.18 turns a uprobe on a five-byte nop into a call. */
	if (code[0] == X86_CALL && !memcmp(original, "\x0f\x1f\x44\x00\x00", PROBED_BYTES))
		return PROBED_BYTES;
	return code[0] == X86_BREAKPOINT;
#else
	/* brk, with any number. */
	return (code[0] & 0x1f) == 0 && (code[2] & 0xe0) == 0x20 && code[3] == 0xd4 ? 4 : 0;
#endif
}

static enum gp_code_state compare(const uint8_t *code, const uint8_t *original)
{
	size_t breakpoint = breakpoint_size(code, original);

#ifdef __x86_64__
	/* The next instruction may have a breakpoint of its own, or a call in place of a nop. */
	for (size_t i = breakpoint; i < PROBED_BYTES; i++) {
		if (i && code[i] == X86_CALL && original[i] == 0x0f)
			break;
		if (code[i] != original[i] && code[i] != X86_BREAKPOINT)
			return GP_CODE_PATCHED;
	}
#else
	if (!breakpoint && memcmp(code, original, 4) != 0)
		return GP_CODE_PATCHED;
#endif
	return breakpoint ? GP_CODE_BREAKPOINT : GP_CODE_ORIGINAL;
}

struct gp_code_status gp_live_code_peek(struct gp_live_code *live, struct gp_object *object,
					uint64_t bias, uint64_t address)
{
	const struct gp_segment *segment = gp_object_segment_at(object, address);
	uint64_t at = bias + address;
	const struct gp_vma *vma =
		bsearch(&at, live->maps->data, live->maps->len, sizeof(*vma), compare_to_vma);
	uint8_t code[PROBED_BYTES] = { 0 }, original[PROBED_BYTES] = { 0 };
	size_t size = segment && vma ? read_code(live, at, code) : 0;
	struct gp_code_status status = { GP_CODE_ABSENT };
	const uint8_t *stored;

	size = size ? MIN(size, segment->address + segment->size - address) : 0;
	stored = size ? gp_object_bytes(object, address, size) : NULL;
	if (!stored)
		return status;
	memcpy(original, stored, size);
	memset(code + size, 0, sizeof(code) - size);
	if (live->object != object) {
		live->object = object;
		live->inode = inode_of(object);
	}
	status.remapped = !maps_file(vma, object, live->inode) ||
			  vma->file_offset + (at - vma->start) !=
				  segment->offset + (address - segment->address);
	status.state = compare(code, original);
	status.protection = vma->protection;
	status.breakpoint_size = breakpoint_size(code, original);
	/* Another file's code, or this file's at another place, is what a wrong guess finds. */
	if (status.remapped && vma->inode && status.state == GP_CODE_PATCHED &&
	    !g_str_has_suffix(vma->path, " (deleted)"))
		status.state = GP_CODE_ABSENT;
	return status;
}

struct gp_code_status gp_live_code_at(struct gp_live_code *live, struct gp_object *object,
				      uint64_t bias, uint64_t address)
{
	struct gp_code_status status = gp_live_code_peek(live, object, bias, address);

	return status.protection & PROT_EXEC ? status : (struct gp_code_status){ GP_CODE_ABSENT };
}

bool gp_process_runs_object(pid_t pid, const struct gp_object *object)
{
	g_autoptr(GArray) maps = gp_proc_maps(pid);
	uint64_t inode = inode_of(object);

	if (!maps)
		return false;
	GP_EACH(const struct gp_vma, vma, maps)
		if (vma->protection & PROT_EXEC && maps_file(vma, object, inode))
			return true;
	return false;
}

bool gp_process_has_agent(pid_t pid)
{
	g_autoptr(GArray) maps = gp_proc_maps(pid);

	if (!maps)
		return false;
	GP_EACH(const struct gp_vma, vma, maps)
		if (g_str_has_prefix(vma->path, "/memfd:" GP_CONTROL_NAME))
			return true;
	return false;
}
