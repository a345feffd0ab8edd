"""The split into task, softirq and hardirq. Over loopback, a packet is received in a softirq."""

import pytest

pytestmark = pytest.mark.engines("kernel")

RECEIVED = "net:netif_receive_skb"
SENT = "syscalls:sys_enter_sendto"
# The filter keeps out what the machine's other devices receive meanwhile.
EVENTS = f"-e {RECEIVED} --filter 'len == 29' -e {SENT},task-clock,page-faults"


def split(row, event, key="context"):
    totals = {part.key[key]: part.events[event].total for part in row.by}
    return {name: total for name, total in totals.items() if total}


def test_packets_are_sent_in_the_task_and_received_in_softirq(stat, workload, engine):
    whole = stat(engine, f"--by context {EVENTS}", workload("udp", n=100_000)).whole
    assert split(whole, RECEIVED) == {"softirq": 100_000}
    assert split(whole, SENT) == {"task": 100_000}
    assert set(split(whole, "task-clock")) == {"task", "softirq", "hardirq"}
    for event in (RECEIVED, SENT, "task-clock", "page-faults"):
        assert sum(split(whole, event).values()) == whole.events[event].total


def test_a_gate_is_split_too(stat, workload, engine):
    gate = stat(engine, f"--in send_packet --by context {EVENTS}", workload("udp", n=2000))
    assert split(gate, RECEIVED) == {"softirq": 2000}
    assert split(gate, SENT) == {"task": 2000}
    for event in (RECEIVED, SENT, "task-clock"):
        assert sum(split(gate, event).values()) == gate.events[event].total


def test_a_softirq_has_its_name(stat, workload, engine):
    whole = stat(engine, f"--by irq {EVENTS}", workload("udp", n=2000)).whole
    assert split(whole, RECEIVED, "irq") == {"NET_RX": 2000}


@pytest.mark.parametrize("gate", ["", "--in send_packet"])
@pytest.mark.parametrize("contexts, counts", [("task", (0, 2000)), ("softirq,hardirq", (2000, 0))])
def test_only_the_contexts_asked_for_count(stat, workload, engine, gate, contexts, counts):
    flags = f"{gate} --context {contexts} --by context {EVENTS}"
    result = stat(engine, flags, workload("udp", n=2000))
    row = result.gates[0] if gate else result.whole
    assert (row.events[RECEIVED].total, row.events[SENT].total) == counts
    times = split(row, "task-clock")
    assert set(times) <= set(contexts.split(","))
    assert sum(times.values()) == row.events["task-clock"].total
