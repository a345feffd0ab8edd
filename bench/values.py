"""What --by a string and --key add to a span under the inline engine, on the target's own clock."""

import platform
import re
import sys

import frame

SWITCHED = "--on enqueue --off finish"


def request_ns(options: str) -> float:
    flags = f"stat --json --engine inline {options} --"
    run = frame.run(frame.GATEPROF, flags, frame.workload("hot_values", calls=2_000_000))
    return float(re.findall(r"([\d.]+) ns a call", run.stdout)[0])


if platform.machine() != "x86_64":
    print("skipped: needs x86-64")
    sys.exit(0)
print("A request that does next to nothing:")
figures = frame.interleave(
    {
        "--in": lambda: request_ns("--in serve"),
        "--by a number": lambda: request_ns("--in serve --by arg0"),
        "--by a string": lambda: request_ns("--in serve --by str(method)"),
        "--by a string in a field": lambda: request_ns("--in serve --by str(request->method)"),
        "--on and --off": lambda: request_ns(SWITCHED),
        "--key": lambda: request_ns(f"{SWITCHED} --key request"),
        "--key in a field": lambda: request_ns(f"{SWITCHED} --key request->number"),
        "--key and --work": lambda: request_ns(f"{SWITCHED} --key request --work serve"),
    }
)
frame.show(figures, "ns")
frame.ratio(figures, "--by a string", "--in", at_most=2)
frame.ratio(figures, "--by a string in a field", "--in")
frame.ratio(figures, "--key", "--on and --off", at_most=2)
frame.ratio(figures, "--key", "--in")
frame.finish()
