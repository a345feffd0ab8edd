"""The inline engine reads values with plain loads, and must never fault where memory goes away."""

import pytest

pytestmark = [pytest.mark.engines("inline"), pytest.mark.needs("x86_64")]


def spans_by_text(stat, engine, workload, way):
    flags = "--in look --by 'str(text),*text' -e duration_time"
    rows = stat(engine, flags, workload("lost_page", way)).by
    return {(row.key["str(text)"], row.key["*text"]): row.spans for row in rows}


@pytest.mark.parametrize(
    "way, readable",
    [
        *[(way, 1000) for way in ("munmap", "mprotect", "mmap", "mremap", "brk", "truncate")],
        *[(way, 1000) for way in ("syscall", "instruction")],
        *[(way, 2000) for way in ("later-file", "generated", "fork")],
    ],
)
def test_memory_that_has_gone_is_unreadable(stat, engine, workload, way, readable):
    found = spans_by_text(stat, engine, workload, way)
    if way == "fork":  # the child's own state may be mapped in the place of the page
        assert (found[("here", ord("h"))], sum(found.values())) == (readable, readable + 10)
    else:
        assert found == {("here", ord("h")): readable, (None, None): 10}


@pytest.mark.parametrize("way, calls", [("key", 2010), ("filter", 101010)])
def test_memory_that_only_one_way_can_read(stat, engine, workload, way, calls):
    assert spans_by_text(stat, engine, workload, way) == {("here", ord("h")): calls}


@pytest.mark.parametrize("way, calls", [("thread", 1001010), ("signal", 501010)])
def test_memory_that_comes_and_goes_during_the_reads(stat, engine, workload, way, calls):
    found = spans_by_text(stat, engine, workload, way)
    assert sum(found.values()) == calls
    assert {text for text, _ in found} <= {"here", None}
