"""Makes copies of a frame's kernels that have one bug each. Every line stays where it was."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from frame import Frame

# The line of a bug may call these.
HELPERS = """
fn planted_step(index: u32, at: u32, by: i32) -> u32 { return index + select(0u, u32(by), index == at); }
fn planted_zero(index: u32) -> f32 { return f32(index % 7u != 3u); }
var<workgroup> planted_arrivals: atomic<u32>;
fn planted_few() -> bool { return atomicAdd(&planted_arrivals, 1u) % 16u == 0u; }
"""
ARRAY = re.compile(r"\bvar\s*(?:<\s*(\w+)[^>]*>)?\s*(\w+)\s*:\s*array<(.*)>\s*;")
TEXTURE = re.compile(r"\bvar\s+(\w+)\s*:\s*texture_(?:storage_)?([23])d\b")
BARRIER = re.compile(r"\b(?:workgroup|storage)Barrier\(\);")


@dataclass(frozen=True)
class Bug:
    """`kind` is that of the report that it should bring about."""

    kind: str
    pattern: str
    kernel: str
    line: int
    source: str


def closing(text: str, start: int, ends: str) -> int:
    """The first of `ends` from `start` on that is in no brackets, or -1."""
    depth = 0
    for at in range(start, len(text)):
        if depth == 0 and text[at] in ends:
            return at
        depth += (text[at] in "([") - (text[at] in ")]")
    return -1


def in_arrays(line: str, arrays: dict[str, tuple[str, bool]]) -> Iterator[tuple[str, str, str]]:
    for match in re.finditer(r"(?<![\w.])(\w+)\[", line):
        name, end = match[1], closing(line, match.end(), "]")
        if name not in arrays or end < 0:
            continue
        before, index, after = line[: match.end()], f"u32({line[match.end() : end]})", line[end:]
        space, is_fixed = arrays[name]
        yield "bounds", "the first element's index is -1", f"{before}planted_step({index}, 0u, -1){after}"
        if not is_fixed:
            last = f"arrayLength(&{name}) - 1u"
            yield "bounds", "the last element's index is the length", f"{before}planted_step({index}, {last}, 1){after}"
        store = re.match(r"\]([\w.]*)\s*[-+*]?=(?!=)", after)
        if not store or space not in ("storage", "workgroup") or (stop := closing(after, store.end(), ";")) < 0:
            continue
        target, value, rest = after[: store.end()], after[store.end() : stop], after[stop:]
        yield "race", "a store's index loses a bit", f"{before}{index} & ~4u{after}"
        neighbour = f"{name}[{index} & ~4u]{store[1]}"
        yield "race", "a store adds another element", f"{before}{index}{target} ({value}) + {neighbour}{rest}"
        yield "float", "a division by zero", f"{before}{index}{target} ({value}) / planted_zero({index}){rest}"
        root = f"sqrt(planted_zero({index}) * 2.0 - 1.0)"
        yield "float", "a root of -1", f"{before}{index}{target} ({value}) * {root}{rest}"


def in_textures(line: str, textures: dict[str, str]) -> Iterator[tuple[str, str, str]]:
    for match in re.finditer(r"\btexture(Load|Store)\((\w+),", line):
        comma = closing(line, match.end(), ",)")
        if match[2] not in textures or comma < 0 or (end := closing(line, comma + (line[comma] == ","), ")")) < 0:
            continue
        vector = f"vec{textures[match[2]]}i"
        before, place, after = line[: match.end()], f"{vector}({line[match.end() : comma]})", line[comma:]
        yield "bounds", "a texel's coordinate 0 is -1", f"{before}{place} - {vector}({place} == {vector}(0)){after}"
        if match[1] == "Store":
            yield "race", "a texel's coordinates lose a bit", f"{before}{place} & {vector}(~4){after}"
            value = f"({line[comma + 1 : end]}) / planted_zero(u32({place}.x))"
            yield "float", "a texel is divided by zero", f"{before}{place}, {value}{line[end:]}"


def in_barriers(line: str) -> Iterator[tuple[str, str, str]]:
    for match in BARRIER.finditer(line):
        before, after = line[: match.start()], line[match.end() :]
        yield "race", "a barrier is missing", before + after
        yield "barrier", "some return before a barrier", f"{before}if planted_few() {{ return; }} {match[0]}{after}"


def bugs(frame: Frame) -> Iterator[Bug]:
    """All that can be planted. Some are not valid WGSL, and some are in code that their entry point never calls."""
    for kernel, description in frame.kernels.items():
        source = description.get("wgsl", "")
        lines, textures = source.split("\n"), dict(TEXTURE.findall(source))
        arrays = {name: (space, closing(inside, 0, ",") >= 0) for space, name, inside in ARRAY.findall(source)}
        for number, line in enumerate(lines):
            code = line.partition("//")[0]
            for kind, pattern, new in (*in_arrays(code, arrays), *in_textures(code, textures), *in_barriers(code)):
                changed = "\n".join([*lines[:number], new, *lines[number + 1 :]])
                yield Bug(kind, pattern, kernel, number + 1, changed + HELPERS)
