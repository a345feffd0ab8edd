"""What optimisers and linkers drop, fold and split. optimised.c calls each function 20 times."""

import shutil

import pytest

from harness.workload import find_source

SOURCE = find_source("optimised")
LINKERS = ["bfd", "gold", "lld", "mold"]
FOLD = "-ffunction-sections -fuse-ld=lld -Wl,--icf=all"

pytestmark = pytest.mark.needs("x86_64")


def line(comment):
    lines = SOURCE.read_text().splitlines()
    return f"optimised.c:{next(n for n, text in enumerate(lines, 1) if f'/* {comment} */' in text)}"


def counts(result):
    """A marked count is negative."""
    return [-gate.spans if "spans_reason" in gate else gate.spans for gate in result.gates]


def refusal(gateprof, flags, *command):
    return gateprof("stat", flags, "--", *command).check(125).stderr


@pytest.mark.needs("tool:mold")
def test_a_program_has_the_same_functions_under_mold(gateprof, workload):
    """It has symbols of its own for the stubs of the PLT."""

    def functions(linker):
        program = workload.build("optimised", flags=f"-fuse-ld={linker}")
        lines = gateprof("list points", program).check().stdout.splitlines()
        return {line.split()[0] for line in lines if " function " in line}

    assert "main" in functions("mold") and functions("mold") == functions("bfd")


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize("cc", ["gcc", "clang"])
def test_the_records_of_dropped_code_are_not_code(stat, gateprof, workload, cc, linker):
    if not shutil.which(f"ld.{linker}"):
        pytest.skip(f"needs ld.{linker}")
    flags = f"-ffunction-sections -fuse-ld={linker} -Wl,--gc-sections"
    program = workload.build("optimised", cc=cc, flags=flags)
    gates = [f"--in={point}" for point in ("bump", line("in bump"), line("calls bump"))]
    assert counts(stat("auto", gates, program)) == [20, 20, 20]
    assert "has no code" in refusal(gateprof, f"--in {line('in dropped')}", program)


@pytest.mark.needs("root")
def test_a_parallel_region_is_no_copy_of_its_function(stat, workload):
    program = workload("optimised", flags="-fopenmp")
    result = stat("kernel", "--in sweep --in 'optimised:sweep.*'", program)
    assert (result.gate("sweep").spans, result.gate("sweep._omp_fn.0").spans) == (20, 40)


@pytest.mark.needs("root")
def test_samples_take_no_line_from_dropped_code(gateprof, workload):
    program = workload("optimised", flags="-ffunction-sections -Wl,--gc-sections")
    gateprof("record -e page-faults:u -c 1 --", program).check()
    shown = gateprof("report --sort line --percent-limit 0").check().stdout
    assert line("first store") in shown and line("in bump") not in shown


def test_a_copy_is_found_among_the_sections_of_each_block(stat, workload):
    program = workload("optimised", cc="clang", flags="-fbasic-block-sections=all")
    assert counts(stat("auto", f"--in bump --in {line('calls bump')}", program)) == [20, 20]


@pytest.mark.parametrize("cc", ["gcc", "clang"])
def test_folded_functions_are_told_apart_by_their_calls(stat, workload, engine, cc):
    program = workload("optimised", cc=cc, flags=FOLD)
    result = stat(engine, "--in apples --in pears --in also_cell --in 'optimised:*s'", program)
    assert counts(result)[:3] == [5, 15, 180]
    assert (result.gate("apples#2").spans, result.gate("pears#2").spans) == (5, 15)


def test_or_else_the_count_is_marked_and_the_others_named(stat, gateprof, workload):
    program = workload("optimised", flags=f"{FOLD} -g0")
    result = stat("auto", "--in apples --in 'pears > cell'", program)
    assert counts(result)[0] == -20 and "spans_reason" in result.gates[1]
    assert result.gates[0].events["duration_time"].estimated
    shown = gateprof("stat --in apples --", program).check().stderr
    assert "~20 spans" in shown and "shares its code with pears" in shown


def test_so_are_calls_that_gcc_sent_to_an_identical_function(stat, workload, tmp_path):
    source = tmp_path / "sent.c"
    body = "(int n) { for (int i = 0; i < n; i++) sink += i * 3; puts(\"\"); }"
    source.write_text(
        f"int puts(const char *); volatile int sink; void apples{body} void pears{body}\n"
        "int main(void) { for (volatile int i = 0; i < 20; i++) i % 4 ? pears(i) : apples(i); }"
    )
    wrapped = "-Os -fstack-protector-all", "-Os -fno-optimize-sibling-calls"
    for flags in "-O2", "-Os", "-O2 -fno-inline", *wrapped:
        program = workload(source, flags=flags)
        apples, pears = counts(stat("auto", "--in apples --in pears", program))
        assert (apples, pears) == (5, 15) or (apples <= 0 and pears <= 0), flags


def test_ifuncs_that_share_implementations_are_marked(stat, workload):
    program = workload("optimised", flags="-fno-builtin")
    result = stat("auto", "--in 'move > memcpy' --in 'move > strlen'", program)
    assert counts(result) == [-20, 0]
    assert "memmove" in result.gates[0].notes[0]


@pytest.mark.parametrize("cc", ["gcc", "clang"])
@pytest.mark.parametrize("debug", ["-g", "-g0"])
def test_a_dropped_result_is_refused(stat, gateprof, workload, cc, debug):
    program = workload("optimised", cc=cc, flags=debug)
    assert "no caller uses it" in refusal(gateprof, "--in ignored --if '(int)ret < 0'", program)
    assert stat("auto", "--in heeded --if '(int)ret < 0'", program).spans == 5
    plain = workload("optimised", cc=cc, flags=f"{debug} -O0")
    assert stat("auto", "--in ignored --if '(int)ret < 0 && (int)arg0 < 9'", plain).spans == 3


@pytest.mark.parametrize("cc", ["gcc", "clang"])
@pytest.mark.parametrize("debug", ["-g", "-g1", "-g0"])
@pytest.mark.parametrize(
    "function,condition",
    [("first_unused", "arg0 < 105"), ("first_unused", "arg1 < 5"), ("last_unused", "arg1 < 105")],
)
def test_an_argument_is_right_or_refused(gateprof, workload, cc, debug, function, condition):
    program = workload("optimised", cc=cc, flags=debug)
    run = gateprof(f"stat --in {function} --if '(int){condition}' --", program)
    if debug == "-g" and condition == "arg1 < 5" or run.status == 0:
        assert " 5 spans, 15 rejected" in run.stderr
    else:
        assert "the compiler left no arg" in run.stderr
        assert debug != "-g" or "with -g" not in run.stderr


def test_libraries_of_another_abi_are_passed_over(stat, machine, workload, tmp_path):
    (tmp_path / "stand_in.c").write_text("int stand_in;")
    machine.run("gcc -mx32 -nostdlib -shared -fPIC stand_in.c -o libc.so.6", cwd=tmp_path).check()
    env = {"LD_LIBRARY_PATH": str(tmp_path)}
    result = stat("auto", "--in setlocale --in libc:setlocale", "/bin/echo", env=env)
    assert counts(result) == [1, 1]


def test_a_library_for_a_newer_cpu_is_preferred_as_by_the_loader(stat, machine, tmp_path):
    (tmp_path / "glibc-hwcaps" / "x86-64-v2").mkdir(parents=True)
    (tmp_path / "x.c").write_text("void NAME(void) {} void call(void) { NAME(); }")
    (tmp_path / "main.c").write_text("void call(void); int main(void) { call(); }")
    for name, folder in ("plain", "."), ("tuned", "glibc-hwcaps/x86-64-v2"):
        machine.run(f"gcc -shared -fPIC -DNAME={name} x.c -o {folder}/libx.so", cwd=tmp_path)
    machine.run("gcc main.c -o app -L. -lx -Wl,-rpath,$ORIGIN", cwd=tmp_path).check()
    assert stat("auto", "--in tuned", tmp_path / "app").spans == 1


def test_aliases_in_a_library_with_no_debug_file_are_not_marked(stat, machine, tmp_path):
    libc = machine.run("gcc -print-file-name=libc.so.6").stdout.strip()
    removed = "-R .note.gnu.build-id -R .gnu_debuglink"
    machine.run("objcopy", removed, [libc, tmp_path / "libc.so.6"]).check()
    gates = [f"--in={name}" for name in "malloc free open read strtol puts fclose".split()]
    result = stat("auto", gates, "/bin/echo", env={"LD_LIBRARY_PATH": str(tmp_path)})
    assert not any("spans_reason" in gate for gate in result.gates)


def test_unreadable_debug_information_is_named_as_the_cause(stat, gateprof, machine, tmp_path):
    machine.run("gcc -O2 -g -gsplit-dwarf", SOURCE, "-o split", cwd=tmp_path).check()
    machine.run("gcc -O2 -g -gz", SOURCE, "-o packed", cwd=tmp_path).check()
    next(tmp_path.glob("*.dwo")).unlink()
    packed = bytearray((tmp_path / "packed").read_bytes())
    table = machine.run("readelf -SW packed", cwd=tmp_path).stdout.split()
    packed[int(table[table.index(".debug_info") + 3], 16)] = 9  # the method of compression
    (tmp_path / "packed").write_bytes(packed)
    for program, cause in ("./split", "optimised.dwo, which is missing"), ("./packed", "unknown"):
        message = refusal(gateprof, "--in bump", program)
        assert "cannot be read" in message and cause in message and "with -g\n" not in message
        assert counts(stat("auto", "--in sweep", program)) == [-20]


def test_a_python_function_is_not_blamed_on_debug_symbols(gateprof):
    message = refusal(gateprof, "--in greet", shutil.which("python3", path="/usr/bin"), "-c", "0")
    assert "a Python function" in message and "debug symbols" not in message


def test_the_notes_of_a_glob_are_gathered_and_its_names_shortened(gateprof, workload, tmp_path):
    source = tmp_path / "many.cc"
    source.write_text(
        """#include <map>
        #include <string>
        volatile int sink;
        template <typename T, int N> struct Crate {
            static __attribute__((noinline)) void put() { sink = 1; }
        };
        template <int... N> void all()
        { (Crate<std::map<std::string, std::string>, N>::put(), ...); }
        int main() { all<1, 2, 3, 4, 5, 6, 7, 8, 9>(); }
        """
    )
    program = workload(source, flags=f"{FOLD} -g0 -fno-ipa-icf")
    shown = gateprof("stat -e page-faults --in 'many:Crate*' --", program).check().stderr
    assert shown.count("note:") == 1
    assert "and 6 more: other functions share its code" in " ".join(shown.split())
    assert "Crate<..>::put" in shown or "Crate<std::map<..>, 9>::put" in shown
