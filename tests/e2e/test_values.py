"""Values as the source names them. The workloads derive each from the number of the call."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness.servers import Redis
from harness.workload import SOURCES

CALLS = range(6)
URLS = ["/", "/index", '/a b,"c"']
BUILDS = [("gcc", "-O2"), ("gcc", "-O0"), ("clang", "-O2"), ("clang", "-O0"), ("gcc", "-gdwarf-4")]
builds = pytest.mark.parametrize("cc, flags", BUILDS)
LINES = (SOURCES / "values.c").read_text().splitlines()
LINE = "values.c:%d" % next(n for n, text in enumerate(LINES, 1) if "line of the locals" in text)


@pytest.fixture
def show(stat, engine, tmp_path):
    """For each gate's options, the list of its values over the spans, by the value's text."""

    def run(gates, command):
        spans = tmp_path / "spans"
        flags = [
            word
            for number, (gate, values) in enumerate(gates.items())
            for word in (*gate.split(), "--name", f"g{number}", "--show", ",".join(values))
        ]
        stat(engine, ["-e", "page-faults", "--spans", str(spans), *flags], command)
        lines = sorted(map(json.loads, spans.read_text().splitlines()), key=lambda s: s["time"])
        return {
            gate: {v: [s["show"][v] for s in lines if s["gate"] == f"g{number}"] for v in values}
            for number, (gate, values) in enumerate(gates.items())
        }

    return run


def check(show, gates, command, calls=CALLS):
    expected = {
        gate: {value: [truth(i) for i in calls] for value, truth in values.items()}
        for gate, values in gates.items()
    }
    assert show(gates, command) == expected


C_VALUES = {
    "--in handle": {
        "n": lambda i: i,
        "req->peer.port": lambda i: 8000 + i,
        "req->method": lambda i: "PUT" if i % 2 else "ERASE",
        "req->low": lambda i: i,
        "req->high": lambda i: -i,
        "req->price": lambda i: f"{i}.25",
        "req->grid[1][2]": lambda i: -7 * i,
        "req->urgent": lambda i: "true" if i == 2 else "false",
        "req->next->id": lambda i: None if i % 3 else 99,
        "str(req->url)": lambda i: URLS[i % 3],
        "str(req->peer.host)": lambda i: "host",
        "ret->id": lambda i: i,
    },
    "--on handle --off many": {
        "config.level": lambda i: 10 * i,
        "str(config.names[n & 1])": lambda i: "odd" if i % 2 else "even",
        "*(u16 *)(arg0 + 4)": lambda i: 8000 + i,
        "((struct request *)arg0)->id": lambda i: i,
        "req->ratio": lambda i: f"{i / 10:g}",
        "arg1": hex,
    },
    "--in many": {
        "a": lambda i: i,
        "pair.first": lambda i: -i,
        "pair.second": lambda i: i + 1,
        "b": lambda i: i + 2,
        "c": lambda i: i + 3,
        "big.words[2]": lambda i: i + 4,
        "d": lambda i: i + 5,
        "e": lambda i: -i,
    },
    "--on handle --off cloned": {
        "req->price * 2 + n": lambda i: f"{3 * i + 0.5:g}",
        "(int)(-req->price / 0.5)": lambda i: -2 * i,
        "(double)n / 4": lambda i: f"{i / 4:g}",
        "(n - 3) / 2": lambda i: int((i - 3) / 2),
        "12 % n": lambda i: 12 % i if i else None,
        "req->peer.port >> 1 << 2": lambda i: (8000 + i) >> 1 << 2,
    },
    "--in cloned": {"n": lambda i: i + 1},
    "--in inlined": {"twice": lambda i: 2 * i},
    f"--on {LINE} --off word": {"n": lambda i: i * i + 1, "square": lambda i: i * i},
    "--in word": {"str(text, length)": lambda i: "x" * i if i < 3 else "x" * 255 + "…"},
}


@builds
def test_c_values_are_what_the_source_passed(show, workload, cc, flags):
    check(show, C_VALUES, workload("values", cc=cc, flags=flags))


@pytest.mark.needs("tool:gdb")
@pytest.mark.engines("inline")
@pytest.mark.parametrize("cc", ["gcc", "clang", "rustc"])
def test_gdb_sees_the_same_at_the_same_point(show, workload, tmp_path, cc):
    gates = {
        "--in handle": ["n", "req->peer.port", "req->high", "req->method", "config.level"],
        "--in many": ["a", "pair.first", "big.words[2]", "d", "e"],
        f"--on {LINE} --off word": ["n", "square"],
    }
    if not shutil.which(cc):
        pytest.skip(f"{cc} is not installed")
    if cc == "rustc":
        gates = {"--in add": ["n", "venue.length", "(*order).pair.1", "(*order).lots.len"]}
    command = workload("values_rust" if cc == "rustc" else "values", cc=cc)
    script = []
    for number, (gate, values) in enumerate(gates.items()):
        point = gate.split()[1]
        point = "values_rust::add" if cc == "rustc" else point if ":" in point else f"*{point}"
        script += [f"break {point}", "commands", "silent"]
        for value in values:
            script += [f"echo @{number} {value}=", f"output {value}", "echo \\n"]
        script += ["continue", "end"]
    (tmp_path / "script").write_text("\n".join([*script, "run\n"]))
    gdb = ["gdb", "-nx", "-q", "-batch", "-x", tmp_path / "script", *command]
    said = subprocess.run(gdb, capture_output=True, text=True)
    for number, values in enumerate(show(gates, command).values()):
        for value, ours in values.items():
            theirs = re.findall(f"@{number} {re.escape(value)}=(.*)", said.stdout)
            assert theirs and list(map(str, ours)) == theirs, value


@pytest.mark.engines("inline")
@pytest.mark.parametrize("flags", ["-O2", "-O0"])
def test_floats_in_registers(show, workload, flags):
    values = {
        "factor": lambda i: f"{i / 2:g}",
        "bias": lambda i: "1.5",
        "ret": lambda i: f"{i * i / 2 + 1.5:g}",
    }
    check(show, {"--in scale": values}, workload("values", flags=flags))


ORDERS = {
    "n": lambda i: i,
    "str(order.name)": lambda i: "n" * 10 * i,
    "str(venue)": lambda i: "NYSE"[: i + 1],
    "order.lots[1]": lambda i: 5 * i,
}


LIBCXX = pytest.param("clang++", "-stdlib=libc++", marks=pytest.mark.skipif(
    not Path("/usr/include/c++/v1").exists(), reason="libc++-dev is not installed"
))


@pytest.mark.parametrize("cc, flags", [("g++", "-O0"), ("clang++", "-O2"), LIBCXX])
def test_cxx_values(show, workload, cc, flags):
    more = {
        "order.owner": lambda i: 7 * i,
        "order.count": lambda i: i,
        "order.side": lambda i: "sell" if i % 2 else "buy",
        "order.extra->count": lambda i: -i,
        "this->depth": lambda i: sum(range(i)),
        "depth": lambda i: sum(range(i)),
        "shop::orders": lambda i: 100 + i,
        "str(note)": str,
        "Side::sell": lambda i: "sell",
    }
    gates = {"--in Book::add": ORDERS, "--in shop::Book::add": more}
    check(show, gates, workload("values_cxx", cc=cc, flags=f"-std=c++17 {flags}"), range(4))


@pytest.mark.needs("tool:rustc")
@pytest.mark.parametrize("flags", ["", "-Copt-level=0"])
def test_rust_values(show, workload, flags):
    more = {"order.side": lambda i: "Sell" if i % 2 else "Buy", "order.pair.0": lambda i: -i}
    check(show, {"--in add": ORDERS | more}, workload("values_rust", flags=flags), range(4))


@pytest.mark.needs("tool:rustc")
def test_rust_enums(show, stat, engine, workload):
    gates = {
        "--in add": {
            "order.price": lambda i: ["Market", "Limit", "Limit", "Stop"][i],
            "order.price.Limit.0": lambda i: [None, 1, 2, None][i],
            "order.price.Stop.at": lambda i: -3 if i == 3 else None,
            "order.note": lambda i: ["Absent", "Text", "Text", "Lost"][i],
            "str(order.note.Text.0)": lambda i: [None, "1", "2", None][i],
        },
        "--in add --calls 9": {
            "order.limit.0": lambda i: i if i > 1 else None,
            "order.client": lambda i: "Some" if i % 2 else "None",
            "str(order.client)": lambda i: "c" * i if i % 2 else None,
            "order.parent.1": lambda i: 22 if i == 2 else None,
        },
    }
    check(show, gates, workload("values_rust"), range(4))
    tests = ["order.price == Price::Limit", "order.parent != None", "order.checked == Err"]
    flags = [word for test in tests for word in ("--in", "add", "--if", test)]
    assert [gate.spans for gate in stat(engine, flags, workload("values_rust")).gates] == [2, 1, 2]


@pytest.mark.parametrize(
    "cc, flags, model",
    [("gcc", "", "global-dynamic"), ("clang", "-no-pie", "initial-exec")],
)
@pytest.mark.needs("x86_64")
def test_variables_of_threads_and_of_other_objects(gateprof, show, workload, cc, flags, model):
    shared = f"-DLIBRARY -shared -fPIC -ftls-model={model} -Wl,-soname,libhomes.so"
    library = workload.build("homes", cc=cc, flags=shared, output="libhomes.so")
    values = {
        "session.id": lambda i: 10 + i,
        "exported_tls": lambda i: 20 + i,
        "library_state.calls": lambda i: 40 + i,
        "program_total": lambda i: 50 + i,
    }
    own = {"hidden_tls[2]": lambda i: 30 + i}
    command = workload("homes", cc=cc, flags=f"{flags} {library} -Wl,-rpath,{library.parent}")
    check(show, {"--in in_program": values, "--in in_library": values | own}, command, range(4))
    refusal = gateprof("stat --in in_program --show private_total --", command).check(125)
    assert "no field or value 'private_total'" in refusal.stderr


@pytest.mark.needs("tool:go")
def test_go_values(show, workload):
    more = {"orders": lambda i: 100 + i, "main.orders": lambda i: 100 + i}
    check(show, {"--in main.add": ORDERS | more}, workload("values_go"), range(4))


def test_conditions_keep_their_spans(stat, engine, workload):
    # Each has its spans, and those that are missed for a value that is unreadable.
    conditions = {
        "n > 3": (2, 0),
        "req->price * 4 > 13 && (int)req->price % 2": (1, 0),
        "req->method == PUT && config.level != 10": (2, 0),
        'str(req->url) == "/index"': (2, 0),
        'str(req->url) != "/" && str(req->url) != "/inde"': (4, 0),
        "req->price > 2 && req->ratio <= 0.4f": (3, 0),
        "req->next->id == 99": (2, 4),
        "req->next && req->next->id == 99": (2, 2),
        "ret->next->id == 99": (2, 4),
        "ret->id == n": (6, 0),
    }
    flags = [word for test in conditions for word in ("--in", "handle", "--if", test)]
    result = stat(engine, ["-e", "page-faults", *flags], workload("values"))
    found = [(gate.spans, gate.missed) for gate in result.gates]
    assert dict(zip(conditions, found)) == conditions


@pytest.mark.guests("6.1")
def test_rows_of_strings_and_of_unreadable_values(stat, engine, workload):
    flags = "--in handle --by 'str(req->url),req->next->id' -e page-faults"
    rows = stat(engine, flags, workload("values")).by
    found = {(row.key["str(req->url)"], row.key["req->next->id"]): row.spans for row in rows}
    assert found == {(URLS[0], 99): 2, (URLS[1], None): 2, (URLS[2], None): 2}
    for row in rows:
        duration = row.events["duration_time"]
        assert duration.raw > 0 and duration.per_span.p50 <= duration.per_span.max


def test_long_strings_share_the_row_of_their_start(stat, engine, workload):
    rows = stat(engine, "--in word --by 'str(text, length)' -e page-faults", workload("values")).by
    found = {row.key["str(text, length)"]: row.spans for row in rows}
    assert found == {"": 1, "x": 1, "xx": 1, "x" * 255 + "…": 3}


@pytest.mark.engines("kernel")
def test_the_kernels_types_serve_its_points(show, workload):
    gate = "--in syscall:newfstatat"
    shown = show({gate: ["statbuf->st_size", "str(filename, 4)"]}, workload("values"))[gate]
    assert (shown["statbuf->st_size"][-1], shown["str(filename, 4)"][-1]) == (1234, "/dev")


@pytest.mark.engines("kernel")
def test_the_kernels_globals_and_its_current_task(show, workload):
    if " init_task\n" not in Path("/proc/kallsyms").read_text():
        pytest.skip("this kernel lists only its functions, for lack of CONFIG_KALLSYMS_ALL")
    values = ["str(current->comm)", "str(((struct task_struct *)&init_task)->comm)"]
    gate = "--in syscall:newfstatat"
    last = [column[-1] for column in show({gate: values}, workload("values"))[gate].values()]
    assert last[0] == "values" and last[1].startswith("swapper")


@pytest.mark.needs("kprobes")
@pytest.mark.engines("kernel")
def test_a_kernel_functions_parameters_have_their_names(show, workload):
    values = ["str(path->dentry->d_name.name)", "path->dentry->d_inode->i_rdev"]
    gate = "--in kernel:security_inode_getattr"
    last = [column[-1] for column in show({gate: values}, workload("values"))[gate].values()]
    assert last == ["null", 1 << 20 | 3]


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--in handle --show 'req->peer.prot'", r"no field 'prot'.*\n.*\n {19}\^~~~\n.*mean port"),
        ("--in handle --by rq", "did you mean req"),
        ("--in handle --by thred", "did you mean thread"),
        ("--in handle --show 'req->peer'", "a number is needed"),
        ("--in handle --show 'n->id'", "leads to no fields"),
        ("--in handle --show 'str(req)'", "points to no text"),
        ("--in handle --if '(quad)n > 1'", "no such type"),
        ("--in handle --show 'ret->grid[n][0]'", "gone when the function returns"),
        ("--in locals --show square", "no value yet"),
        ("--in cloned --show unused", "optimised out"),
        ("--engine kernel --in scale --show factor", "floating-point register"),
    ],
)
def test_a_value_that_is_not_there_is_refused(gateprof, workload, flags, message):
    ran = gateprof("stat", flags, "--", workload("values", cc="clang"))
    assert ran.status == 125 and re.search(message, ran.stderr), ran.stderr


@pytest.mark.parametrize(
    "option, typed, offers",
    [("--if", "n > 1 && req->peer.p", ["port"]), ("--by", "re", ["req", "ret"])],
)
def test_the_shell_completes_values(gateprof, workload, option, typed, offers):
    words = ["gateprof", "stat", "--in", "handle", option, typed, "--", *workload("values")]
    lines = gateprof(["complete", "5", *words]).stdout.splitlines()
    assert sorted(line.split("\t")[0] for line in lines[1:]) == offers


@pytest.mark.needs(Redis.NEED, "x86_64")
@pytest.mark.engines("inline", "kernel")
def test_redis_by_command_equals_its_commandstats(stat, engine, machine, tmp_path):
    if "v=7.0." not in machine.run(["redis-server", "--version"]).stdout:
        pytest.skip("the offset of a client's command is known only for Redis 7.0")
    # Debian's build has no debug information: this is str(c->realcmd->declared_name).
    name = "str(**(char ***)(arg0 + 128))"
    output = tmp_path / "result.json"
    flags = ["stat", "--engine", engine, "--in", "call", "--by", name, "--json", "-o", output]
    with Redis(machine, tmp_path, wrapper=[stat.gateprof.path, *flags, "--"]) as redis:
        for count, command in enumerate(["set a 1", "get a", "incr a", "lpush b 1"], 1):
            redis.client("redis-cli", f"-r {100 * count} {command}")
        calls = redis.calls()
    rows = json.loads(output.read_text())["gates"][0]["by"]
    assert len(calls) == 4
    assert {row["key"][name]: row["spans"] for row in rows} == calls | {"info": 1}


@pytest.mark.guests("6.1")
def test_a_dozen_globals_of_the_last_of_many_libraries(show, workload, tmp_path):
    names = [f"setting{i}" for i in range(12)]
    (tmp_path / "settings.c").write_text("".join(f"long {n} = {n[7:]};" for n in names))
    (tmp_path / "app.c").write_text(
        "__attribute__((noipa)) void handle(void) {} int main(void) { handle(); }"
    )
    library = workload.build(tmp_path / "settings.c", flags="-shared -fPIC", output="libset.so")
    others = "-Wl,--no-as-needed -lm -lpthread -ldl -lrt -lutil -lanl -lresolv"
    command = workload(tmp_path / "app.c", flags=f"{others} {library}")
    values = {name: lambda _, i=i: i for i, name in enumerate(names)}
    check(show, {"--in handle": values}, command, range(1))
