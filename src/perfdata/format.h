/*
 * The layout of perf.data, and of the facts that gateprof adds to it. See docs/file-format.md.
 *
 *	file header | ids | attrs | records ... | feature table | feature sections
 *
 * perf stops at a record type that it does not know, and feature sections are written last, so a
 * killed recorder leaves none. gateprof's own facts therefore travel among the records, in the one
 * type that every perf since 3.12 passes over in silence: the retired HEADER_EVENT_TYPE. A magic
 * number tells them from real ones.
 *
 * Every record is padded with zeros to a multiple of 8 bytes. A reader skips kinds of fact that
 * it does not know and bytes after those that it does, so adding either needs no new version.
 */
#pragma once

#include "base/cursor.h"

#include <linux/perf_event.h>

#define GP_PERF_MAGIC UINT64_C(0x32454c4946524550) /* "PERFILE2" */
#define GP_PERF_MAX_RECORD 65528

struct gp_perf_section {
	uint64_t offset, size;
};

/* A pipe's header is only the first two fields. */
struct gp_perf_header {
	uint64_t magic, size;
	uint64_t attr_size; /* of a perf_event_attr and the section of its ids, which follows it */
	/* data.size stays 0, and `features` empty, until the file is whole. */
	struct gp_perf_section attrs, data, event_types;
	uint64_t features[4];
};

/* Record types beyond those of Linux 6.1's header: newer kernels', then perf's own. */
enum gp_perf_record_type {
	GP_RECORD_CALLCHAIN_DEFERRED = 22,
	GP_RECORD_ATTR = 64,
	GP_RECORD_EVENT_TYPE = 65,
	GP_RECORD_TRACING_DATA = 66,
	GP_RECORD_BUILD_ID = 67,
	GP_RECORD_FINISHED_ROUND = 68,
	GP_RECORD_ID_INDEX = 69,
	GP_RECORD_AUXTRACE_INFO = 70,
	GP_RECORD_AUXTRACE = 71,
	GP_RECORD_THREAD_MAP = 73,
	GP_RECORD_CPU_MAP = 74,
	GP_RECORD_STAT = 76,
	GP_RECORD_EVENT_UPDATE = 78,
	GP_RECORD_TIME_CONV = 79,
	GP_RECORD_FEATURE = 80,
	GP_RECORD_COMPRESSED = 81,
	GP_RECORD_FINISHED_INIT = 82,
	GP_RECORD_COMPRESSED2 = 83,
	GP_RECORD_LAST_KNOWN = 86,
};

enum gp_perf_feature {
	GP_FEATURE_TRACING_DATA = 1,
	GP_FEATURE_BUILD_ID = 2,
	GP_FEATURE_HOSTNAME = 3,
	GP_FEATURE_OSRELEASE = 4,
	GP_FEATURE_VERSION = 5,
	GP_FEATURE_ARCH = 6,
	GP_FEATURE_NRCPUS = 7,
	GP_FEATURE_CPUDESC = 8,
	GP_FEATURE_CPUID = 9,
	GP_FEATURE_TOTAL_MEM = 10,
	GP_FEATURE_CMDLINE = 11,
	GP_FEATURE_EVENT_DESC = 12,
	GP_FEATURE_CPU_TOPOLOGY = 13,
	GP_FEATURE_PMU_MAPPINGS = 16,
	GP_FEATURE_GROUP_DESC = 17,
	GP_FEATURE_STAT = 19,
	GP_FEATURE_SAMPLE_TIME = 21,
	GP_FEATURE_CLOCKID = 23,
	GP_FEATURE_DIR_FORMAT = 24,
	GP_FEATURE_COMPRESSED = 27,
	GP_FEATURE_CLOCK_DATA = 29,
	/* gateprof's own, which perf passes over. simpleperf has those from 128. See kept.h. */
	GP_FEATURE_KEPT_FILES = 200,
	GP_FEATURE_KEPT_JIT_SYMBOLS = 201,
};

/*
 * Time off the CPU is an ordinary event with perf's name for it, and without PERF_SAMPLE_RAW. A
 * sample has the stack that blocked, and as its period the nanoseconds until the thread ran again.
 */
#define GP_OFF_CPU_EVENT "offcpu-time"

/* gateprof's own facts */

#define GP_FORMAT_VERSION 1
/* Facts are padded to this, the size of a real HEADER_EVENT_TYPE: recent perf warns of less. */
#define GP_FACT_MIN_SIZE 80
#define GP_FACT_MAGIC 0x46525047u /* "GPRF" */
#define GP_FACT_ALL UINT32_MAX	  /* as a gate or an event: the recording as a whole */

enum gp_fact_kind {
	GP_FACT_BEGIN = 1,
	GP_FACT_FEATURE,
	GP_FACT_EVENT,
	GP_FACT_GATE,
	GP_FACT_TAG,
	GP_FACT_SPAN,
	GP_FACT_COUNT,
	GP_FACT_NOTE,
	GP_FACT_END, /* no body: the recorder finished. Without it, a recording was cut short */
};

/* What every fact starts with. One of the bodies below follows. */
struct gp_fact {
	struct perf_event_header header; /* type GP_RECORD_EVENT_TYPE, misc 0 */
	uint32_t magic, kind;
};

/* The first record. Then the engine's name and a NUL. */
struct gp_fact_begin {
	uint32_t version, reserved;
};

/*
 * Then `length` bytes of a feature section, for a file that may never get the real one: ARCH,
 * OSRELEASE, CMDLINE, PMU_MAPPINGS, TRACING_DATA, BUILD_ID. Parts come in order, and the one that
 * reaches `total` completes the section. A later BUILD_ID section adds to the earlier ones.
 */
struct gp_fact_feature {
	uint32_t feature, total, offset, length;
};

/*
 * Then the perf_event_attr, the 64-bit ids, and the name and a NUL. It comes before the event's
 * samples. `event` is its place among the file's attrs; again with the same, it adds ids.
 */
struct gp_fact_event {
	uint32_t event, attr_size, n_ids, reserved;
};

/* Then the name and a NUL. It comes before any use of its number. Numbers may have gaps. */
struct gp_fact_gate {
	uint32_t gate, reserved;
};

#define GP_TAG_NO_CONTEXT 0xff

/*
 * Describes the sample that is the very next record. Then `n_spans` of struct gp_tag_span, and
 * `n_returns` of struct gp_hidden_return (symbols/unwind.h), innermost first.
 */
struct gp_fact_tag {
	uint8_t context; /* 0 task, 1 softirq, 2 hardirq, or GP_TAG_NO_CONTEXT */
	uint8_t reserved;
	uint16_t n_spans, n_returns, reserved2;
	uint64_t
		stepped; /* the probed instruction that the thread was stepping out of line, or 0 */
};

struct gp_tag_span {
	uint32_t gate, reserved;
	uint64_t span;
};

/*
 * With --waits, this follows the spans and returns in the tag of a sample of time off the CPU. Then
 * come what it waited for and the other thread's name, each with a NUL. See struct gp_wait.
 */
struct gp_fact_wait {
	uint32_t kind; /* enum gp_wait_kind; 0 where the tag has only padding */
	uint32_t flags;
	uint32_t other_pid, other_tid;
	uint64_t since_ns, object;
};

enum gp_wait_kind {
	GP_WAIT_BLOCKED = 1,
	GP_WAIT_PREEMPTED,
	GP_WAIT_FAULTING,
};

#define GP_WAIT_FOR_THREAD 1u
#define GP_WAIT_UNENDED 2u

/*
 * A span that was kept, after its last sample. Then, for each of `n_shown` values of --show, its
 * key and its text, each with a NUL. Times are on the samples' clock.
 */
struct gp_fact_span {
	uint32_t gate;
	uint32_t outcome; /* 1 closed, 2 unclosed, 3 rejected */
	uint32_t pid, tid, cpu, n_shown;
	uint64_t span, open_ns, close_ns;
	uint64_t duration_ns; /* without pauses and the probes' cost */
};

enum gp_count_kind {
	/* Of an event, in a gate or (GP_FACT_ALL) wherever samples were kept. */
	GP_COUNT_EXACT = 1, /* what the counter read over the spans that were kept */
	/* Of an event; the gate is GP_FACT_ALL. None of these samples is in the file. */
	GP_COUNT_PROBE_SAMPLES, /* taken in the probes' own code */
	GP_COUNT_PROBE_PERIOD,
	GP_COUNT_SKIPPED, /* the kernel did not run the filter, and dropped them */
	GP_COUNT_DROPPED, /* given up by the recorder, to bound its memory */
	/* Of a gate; the event is GP_FACT_ALL. */
	GP_COUNT_SPANS,
	GP_COUNT_UNCLOSED,
	GP_COUNT_MISSED,
	GP_COUNT_REJECTED,
	GP_COUNT_KINDS
};

/* The samples do not cover all that was counted (--limit), so the two cannot be compared. */
#define GP_COUNT_PARTIAL 1u

/*
 * A total so far: a later one replaces it. Samples that were lost or throttled have the kernel's
 * own records instead.
 */
struct gp_fact_count {
	uint32_t kind, gate, event, flags;
	uint64_t value;
};

/* GP_FACT_NOTE's body is a sentence for the reader of a report, and a NUL. */

/* Samples */

struct gp_perf_regs {
	uint64_t abi, mask; /* PERF_SAMPLE_REGS_ABI_NONE: there are no values */
	struct gp_words values;
};

/* A sample's fields, or another record's trailing ones. Pointers point into the record. */
struct gp_perf_sample {
	uint64_t fields; /* PERF_SAMPLE_*: which of the rest were there */
	uint16_t misc;
	uint32_t pid, tid, cpu;
	uint64_t id, stream_id, ip, time, addr;
	uint64_t period; /* the attr's, where the sample has none */
	uint64_t read_format, enabled_ns, running_ns;
	uint32_t n_read;
	struct gp_words read; /* see gp_perf_sample_read() */
	struct gp_words callchain;
	const uint8_t *raw;
	uint32_t raw_size;
	struct gp_words branches; /* three words each: from, to, flags */
	struct gp_perf_regs user_regs, intr_regs;
	const uint8_t *stack;
	uint64_t stack_size; /* the bytes that were really copied */
	uint64_t weight, data_source, transaction, physical_addr, cgroup;
	uint64_t data_page_size, code_page_size;
	uint16_t weight2, weight3;
};

/* `record` starts with its perf_event_header. Both return false if it is too short for the attr. */
bool gp_perf_sample_parse(const struct perf_event_attr *attr, const void *record, size_t size,
			  bool swap, struct gp_perf_sample *sample);
/* The fields that sample_id_all adds to the kernel's other records. */
bool gp_perf_trailer_parse(const struct perf_event_attr *attr, const void *record, size_t size,
			   bool swap, struct gp_perf_sample *sample);
/* The id that says which event a record is of, given any attr of the file. False if it has none. */
bool gp_perf_record_id(const struct perf_event_attr *attr, const void *record, size_t size,
		       bool swap, uint64_t *id);

/* One of a sample's `n_read` counter values. `id` is 0 without PERF_FORMAT_ID. */
uint64_t gp_perf_sample_read(const struct gp_perf_sample *sample, unsigned index, uint64_t *id);
/* The register with this bit of the mask, if it was sampled. */
bool gp_perf_regs_get(const struct gp_perf_regs *regs, unsigned bit, uint64_t *value);
/* Where PERF_CONTEXT_USER stands in a call chain; its length if nowhere. */
size_t gp_chain_user_part(const struct gp_words *chain);
