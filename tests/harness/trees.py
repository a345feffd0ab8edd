"""Reading the trees of `gateprof tree`, and Callgrind's files."""

import re
from collections import Counter


def at(node, path):
    for name in path.split(" > "):
        (node,) = [child for child in node.children if child.name == name]
    return node


def nodes(node):
    yield node
    for child in node.children:
        yield from nodes(child)


def callgrind_calls(text):
    """Counts by (caller, callee), each of which is (object, name)."""
    names, counts, current = {}, Counter(), {}
    for line in text.splitlines():
        if named := re.fullmatch(r"(c?)(fn|ob)=\((\d+)\) ?(.*)", line):
            name = names.setdefault((named[2], named[3]), re.sub(r"'\d+$", "", named[4]))
            current[named[1] + named[2]] = name
        elif line.startswith("calls="):
            caller = current.get("ob"), current["fn"]
            callee = current.pop("cob", caller[0]), current["cfn"]
            counts[caller, callee] += int(line[6:].split()[0])
    return counts


def calls_in_order(span):
    """The (depth, name, start, duration) of each call of a span that --top kept."""
    functions = span.calls.functions
    return [(depth, functions[index].name, *times) for index, depth, *times in span.calls.order]
