"""Every function of a real library or program, patched at once."""

import random

import pytest

from harness.program import Result, parse_json, public_copy
from harness.servers import Postgres, Redis

pytestmark = [pytest.mark.needs("x86_64"), pytest.mark.engines("inline")]
PYTHON = ["/usr/bin/python3", "-S", "-"]
SQL = """
create table t(a integer primary key, b text, c real);
with recursive n(i) as (select 1 union all select i + 1 from n where i < 300)
insert into t select i, printf('%x-%d', i * 7919, i % 13), i / 7.0 from n;
create index by_b on t(b);
select substr(b, -1), count(*), round(avg(c), 3), json_group_array(a % 5) from t group by 1;
select a, rank() over (order by b) from t where b like '1%' order by 2 limit 9;
select nonsense from t;
"""
ZSTD = """
import ctypes, zlib
zstd = ctypes.CDLL("libzstd.so.1")
data = b"".join(b"%d squared is %d\\n" % (i, i * i) for i in range(20000))
packed, unpacked = (ctypes.create_string_buffer(len(data)) for _ in range(2))
for level in (-3, 1, 5, 9, 16):
    size = zstd.ZSTD_compress(packed, len(data), data, len(data), level)
    zstd.ZSTD_decompress(unpacked, len(data), packed, size)
    print(size, zlib.crc32(packed.raw[:size]), unpacked.raw == data)
"""
SCRIPT = """
import json, re
rows = [{"n": i, "text": str(i) * 3, "part": i / 7} for i in range(500)]
print(sorted(re.findall(r"\\d{9}", json.dumps(rows)))[-3:], sum(x**20 for x in range(99)))
try:
    json.loads("{")
except ValueError as error:
    print(error)
"""
WORK = {
    "libsqlite3.so.0": (["/usr/bin/sqlite3", ":memory:"], SQL, 1),
    "libzstd.so.1": (PYTHON, ZSTD, 0),
    "/usr/bin/python3": (PYTHON, SCRIPT, 0),
}


@pytest.fixture(params=WORK)
def name(request):
    return request.param


@pytest.mark.needs("root", "tool:sqlite3", "tool:setarch")
def test_the_output_is_the_same_and_the_kernel_engine_agrees(machine, stat, engine, name):
    command, text, status = WORK[name]
    # Python's work depends on its hashes, and some of those on addresses.
    command = ["setarch", "-R", *command]
    options = {"stdin": text, "env": {"PYTHONHASHSEED": 0}}
    bare = machine.run(command, **options).check(status)
    gated = stat(engine, f"--in {name}:* -e duration_time", command, status=status, **options)
    assert gated.run.stdout == bare.stdout

    patched = [gate for gate in gated.gates if gate.events["duration_time"].total is not None]
    print(f"{name}: {len(patched)} of {len(gated.gates)} functions patched")
    assert len(patched) >= 0.9 * len(gated.gates) > 100
    assert not any(gate.missed for gate in patched)

    # The allocator's counts move with the addresses that it is given.
    steady = [g for g in patched if 0 < g.spans < 5000 and not g.name.startswith("PyMem_Raw")]
    sample = random.Random(1).sample(steady, 15)
    gates = [word for gate in sample for word in ("--in", f"{name}:{gate.name}")]
    traced = stat("kernel", [*gates, "-e", "duration_time"], command, status=status, **options)
    assert [gate.spans for gate in traced.gates] == [gate.spans for gate in sample]


def gating_all_of(program, machine, output):
    options = ["--json", "-o", output, "-e", "duration_time", "--in", f"{program}:*", "--"]
    return [public_copy(machine), "stat", *options]


def read_result(output):
    result = Result(parse_json(output.read_text()))
    assert result.engine == "inline"
    assert not [gate.name for gate in result.gates if gate.missed]
    return result


@pytest.mark.needs(Redis.NEED)
def test_redis_serves_with_all_its_functions_gated(machine, tmp_path):
    output = tmp_path / "result.json"
    with Redis(machine, tmp_path, wrapper=gating_all_of("redis-server", machine, output)) as redis:
        redis.client("redis-benchmark", "-q -n 200 -r 100 -t set,get,lpush,lrange_100,zadd")
        script = "return cjson.encode({pcall(error, 'no'), redis.call('llen', 'mylist')})"
        assert redis.client("redis-cli", ["eval", script, "0"]).split() == [
            '[false,400]'
        ]
        calls = redis.calls()
    assert read_result(output).gate("zaddCommand").spans == calls["zadd"] == 200


@pytest.mark.needs("root", Postgres.NEED)
def test_postgres_serves_with_all_its_functions_gated(machine, tmp_path):
    output = tmp_path / "result.json"
    with Postgres(machine, tmp_path, wrapper=gating_all_of("postgres", machine, output)) as server:
        server.load("-t 50 -c 2")
        server.sql("do $$ begin perform 1/0; exception when others then null; end $$")
        assert server.sql("select sum(aid) from pgbench_accounts where aid <= 100") == "5050"
    division = read_result(output).gate("int4div")
    assert division.unclosed == 1
