/* Reads the uncore counters that this CPU owns, in a sampler's overflow. See reader.h. */
#include <linux/bpf.h>
#include <stddef.h>

#include <bpf/bpf_helpers.h>

#include "reading.h"

char licence[] SEC("license") = "Dual MIT/GPL";

#define MAP(name, kind, value_type)                                                                \
	struct {                                                                                   \
		__uint(type, kind);                                                                \
		__uint(max_entries, 1);                                                            \
		__type(key, __u32);                                                                \
		__type(value, value_type);                                                         \
	} name SEC(".maps")

MAP(owned, BPF_MAP_TYPE_ARRAY, struct gp_owned_counters); /* by CPU */
MAP(counters, BPF_MAP_TYPE_PERF_EVENT_ARRAY, __u32);	  /* GP_READER_COUNTERS for each CPU */
MAP(outputs, BPF_MAP_TYPE_PERF_EVENT_ARRAY, __u32);	  /* by CPU */
MAP(readings, BPF_MAP_TYPE_PERCPU_ARRAY, struct gp_uncore_reading);
MAP(next, BPF_MAP_TYPE_PROG_ARRAY, __u32);

/* Not static, so that the verifier checks it once. */
__attribute__((noinline)) int read_counter(struct gp_uncore_reading *reading, __u32 index,
					   __u32 number)
{
	struct bpf_perf_event_value value;
	__u64 member = number % GP_READER_MEMBERS;

	if (!reading)
		return 0;
	if (bpf_perf_event_read_value(&counters, index, &value, sizeof(value)))
		reading->failed |= 1u << member;
	if (!(reading->read >> member & 1))
		__builtin_memset(&reading->members[member], 0, sizeof(*reading->members));
	reading->read |= 1u << member;
	reading->members[member].value += value.counter;
	reading->members[member].enabled_ns += value.enabled;
	reading->members[member].running_ns += value.running;
	return 0;
}

SEC("perf_event") int read_uncore(void *context)
{
	__u32 cpu = bpf_get_smp_processor_id(), first = 0;
	struct gp_owned_counters *own = bpf_map_lookup_elem(&owned, &cpu);
	struct gp_uncore_reading *reading = bpf_map_lookup_elem(&readings, &first);

	if (own && reading && own->count) {
		reading->read = reading->failed = 0;
		reading->started_ns = bpf_ktime_get_ns();
		for (__u64 i = 0; i < GP_READER_COUNTERS && i < own->count; i++)
			read_counter(reading, cpu * GP_READER_COUNTERS + i, own->members[i]);
		reading->ended_ns = bpf_ktime_get_ns();
		bpf_perf_event_output(context, &outputs, BPF_F_CURRENT_CPU, reading,
				      sizeof(*reading));
	}
	bpf_tail_call(context, &next, 0);
	return 1;
}
