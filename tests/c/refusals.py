"""Spoils each argument and each field of a valid call of every export, in every way that its type allows.

A spoilt call must fail with a fitting status and a message, write nothing, print nothing and leave the pool as it was.
No call, valid or not, may change the host's floating-point mode, signal handling or stack limit.

Usage: refusals.py HEADER LIBRARY HOST_STATE_LIBRARY [FUNCTION...]
"""

import ctypes
import math
import mmap
import os
import re
import sys
import tempfile
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TextIO

from declarations import Header, Variable
from foreign import TAIL, Call, Library, pointee
from valid_calls import ANY_VALUE, OPTIONAL, Valid, World, calls, vulkan_calls
from vulkan_device import VulkanDevice

REFUSALS = ("ARGUMENT", "HANDLE", "RANGE", "BINDING", "KERNEL", "UNSUPPORTED", "MEMORY")
END = 2**64
VULKAN = "sinter_vulkan_"
# Shared with the parent process, which reports it after a crash.
LAST_CALL = (ctypes.c_char * 1024).from_buffer(mmap.mmap(-1, 1024))


@dataclass(frozen=True)
class Spoilt:
    how: str
    value: Any
    statuses: tuple[str, ...] = REFUSALS
    """It is empty if the call must succeed."""
    mention: str = ""
    """A pattern that the message must hold."""
    path: tuple[str, ...] = ()


class Spoiler:
    """Gives the spoilt versions of values. `strangers` are of another pool, and `dead` have been released."""

    def __init__(self, library: Library, strangers: dict[str, int], dead: dict[str, int]) -> None:
        self.library, self.strangers, self.dead = library, strangers, dead

    def members(self, variables: list[Variable], values: dict[str, Any]) -> Iterator[Spoilt]:
        for variable in variables:
            for spoilt in self.variable(variable, values.get(variable.name)):
                yield replace(spoilt, value=values | {variable.name: spoilt.value}, path=(variable.name, *spoilt.path))

    def variable(self, variable: Variable, value: Any) -> Iterator[Spoilt]:
        if variable.name == "flags":
            yield from (Spoilt(f"bit {bit}", 1 << bit, ("ARGUMENT",), "flag") for bit in (31, 63))
        elif variable.name == "reserved":
            yield Spoilt("1", 1, ("ARGUMENT",), "reserved")
        elif variable.length:
            yield Spoilt("huge", [-1] * variable.length)
        elif variable.name in ("wgsl", "source"):
            yield from (spoilt for spoilt in self.value(variable.type, value) if spoilt.how != "too long")
        elif variable.name != "struct_size":
            yield from self.value(variable.type, value)

    def value(self, type_name: str, value: Any) -> Iterator[Spoilt]:
        if element := pointee(type_name):
            yield from self.pointer(element, type_name.endswith(("const *", f"const {element} *")), value)
        elif self.library.is_handle(type_name):
            yield from self.handle(type_name, value)
        elif type_name == "sinter_range":
            value = value or {"size": 12}
            yield from self.members(self.library.header.structs[type_name][:1], value)
            for offset, size in [(END - 4, 8), (8, END - 4), (END - 4, END - 1), (1 << 32, 4), (0, (1 << 32) + 4)]:
                if "buffer" in value:
                    yield Spoilt(f"{size} bytes at {offset}", value | {"offset": offset, "size": size}, ("RANGE",))
        elif type_name in self.library.structs:
            yield from self.members(self.library.header.structs[type_name], value or {})
        elif type_name in ("float", "double"):
            yield from (Spoilt(str(number), number) for number in (math.nan, math.inf, -1.0))
        elif self.library.c_type(type_name) is not ctypes.c_void_p:
            bits = 8 * ctypes.sizeof(self.library.c_type(type_name))
            yield Spoilt("huge", 2**bits - 1)
            if type_name == "size_t":  # Times any even size, it wraps round to that of one element.
                yield Spoilt("wrapping", 2 ** (bits - 1) + 1)

    def handle(self, kind: str, value: int | None) -> Iterator[Spoilt]:
        wrong = {f"a {other}": handle for other, handle in self.strangers.items() if other != kind}
        wrong |= {"invented": 0x0123456789ABCDEF, "all ones": END - 1}
        if kind in self.dead:
            wrong["released"] = self.dead[kind]
        if value:
            wrong |= {"null": 0, "another pool's": self.strangers[kind]}
        yield from (
            Spoilt(how, handle, ("HANDLE",), kind.removeprefix("sinter_") + "|pool") for how, handle in wrong.items()
        )

    def pointer(self, element: str, is_input: bool, value: Any) -> Iterator[Spoilt]:
        if value is not None:
            yield Spoilt("NULL", None, ("ARGUMENT",), "NULL|has no")
        if is_input and element == "char":
            yield Spoilt("not UTF-8", b"caf\xe9")
            yield Spoilt("too long", b"a" * 4097, ("ARGUMENT",), "limit is 4096")
        elif self.library.header.is_sized(element) and isinstance(value, dict):
            yield from self.struct_sizes(ctypes.sizeof(self.library.c_type(element)), is_input, value)
            yield from self.value(element, value) if is_input else ()
        elif is_input and isinstance(value, list) and (element in ("double", "const char *", *self.library.structs)):
            # The last, so that what came before it must be undone.
            yield from (replace(last, value=[*value[:-1], last.value]) for last in self.value(element, value[-1]))

    @staticmethod
    def struct_sizes(size: int, is_input: bool, value: dict[str, Any]) -> Iterator[Spoilt]:
        for wrong in (0, 4, size - 1, 4097, 2**32 - 1):
            yield Spoilt(str(wrong), value | {"struct_size": wrong}, ("ARGUMENT",), "struct_size", ("struct_size",))
        for how, tail in [("longer", bytes(8)), ("longer and set", bytes(7) + b"\1")]:
            statuses = ("ARGUMENT",) if is_input and any(tail) else ()
            yield Spoilt(how, value | {"struct_size": size + 8, TAIL: tail}, statuses, "version", ("struct_size",))


class Test:
    def __init__(self, header: Path, library: Path, host_state: Path, report: TextIO) -> None:
        self.report, self.passed, self.failed = report, 0, 0
        self.vulkan: VulkanDevice | None = None
        try:
            self.vulkan = VulkanDevice()
        except OSError as error:
            print(f"skipped the calls on a Vulkan device: {error}", file=report)
        self.host = ctypes.CDLL(str(host_state.resolve()))
        self.host.host_state_change.restype = ctypes.c_char_p
        self.host.host_state_set()
        self.library = Library(library, Header(header))
        constants = self.library.header.constants.items()
        self.statuses = {name.removeprefix("SINTER_ERROR_"): value for name, value in constants if "_ERROR_" in name}
        self.pool = self.open_pool()
        strangers, dead = World(self.library, self.open_pool()), World(self.library, self.open_pool())
        strangers.add_capture()
        dead.add_capture()
        dead.made.append(("sinter_pool", dead.handles["sinter_pool"]))
        dead.release()
        self.spoiler = Spoiler(self.library, strangers.handles, dead.handles)
        self.keys = list(calls(strangers))
        if self.vulkan:
            self.vulkan_pool = self.open_pool(self.vulkan)
            self.keys += vulkan_calls(World(self.library, self.vulkan_pool), self.vulkan)

    def open_pool(self, on: VulkanDevice | None = None) -> int:
        if on:
            call = Call(self.library, "sinter_vulkan_pool_create", {"desc": on.desc(), "options": None, "out": [0]})
        else:
            call = Call(self.library, "sinter_pool_create", {"desc": None, "out": [0]})
        assert call() == 0, self.library.last_error()
        return call.output("out", "sinter_pool").id

    def check(self, passed: bool, complaint: str) -> None:
        self.passed, self.failed = self.passed + passed, self.failed + (not passed)
        if not passed:
            print(complaint, file=self.report, flush=True)

    def check_host(self, what: str) -> None:
        change = (self.host.host_state_change() or b"").decode()
        self.check(not change, f"{what} it changed the host's {change}")

    def attempt(self, world: World, name: str, first: str, excused: int, spoilt: Spoilt) -> None:
        """`excused` is the status of the valid call, where that fails."""
        if first:
            Call(self.library, first, world.complete(first, {}))()
        call = Call(self.library, name, spoilt.value)
        before, what = call.memory(), f"{name}, with {'.'.join(spoilt.path) or 'everything'} {spoilt.how}:"
        LAST_CALL.value = what.encode()
        status = call()
        self.check_host(what)
        message = self.library.last_error() if status else ""
        expected = [int(self.statuses[kind]) for kind in spoilt.statuses] or [0]
        expected += [excused] if excused else []
        self.check(status in expected, f"{what} status {status}, not {' or '.join(spoilt.statuses) or 'OK'}. {message}")
        if status:
            mention = spoilt.mention if status != excused else ""
            self.check(bool(re.match(f"{name}: .*({mention})", message)), f"{what} the message is {message!r}")
            self.check(call.memory() == before, f"{what} it failed, but wrote to its arguments")
        else:
            world.made += call.handles()

    def valid_call(self, key: str) -> tuple[World, Valid]:
        """In a new world."""
        if self.vulkan and key.startswith(VULKAN):
            world = World(self.library, self.vulkan_pool)
            return world, vulkan_calls(world, self.vulkan)[key]
        world = World(self.library, self.open_pool() if key == "sinter_pool_release" else self.pool)
        return world, calls(world)[key]

    def probe(self, key: str) -> int:
        name, (world, valid) = key.split()[0], self.valid_call(key)
        call = Call(self.library, name, world.complete(name, valid.arguments))
        if status := call():
            is_excuse = status in (int(self.statuses[kind]) for kind in ("UNSUPPORTED", "ARGUMENT"))
            self.check(is_excuse, f"the valid call of {key} has status {status}")
            print(f"skipped the valid call of {key}: {self.library.last_error()}", file=self.report)
        else:
            world.made += call.handles()
        world.release()
        return status

    def spoil(self, key: str) -> None:
        name, excused = key.split()[0], self.probe(key) if key in OPTIONAL else 0
        world, valid = self.valid_call(key)
        self.check_host("Opening a pool and running a frame:")
        arguments = world.complete(name, valid.arguments)
        cases = list(self.spoiler.members(self.library.header.functions[name].parameters, arguments))
        cases = [case for case in cases if ".".join(case.path) != valid.trusted]
        # Handles can be of different pools only where a call has several.
        if sum(case.how == "another pool's" for case in cases) < 2:
            cases = [case for case in cases if case.how != "another pool's"]

        accepted, unused = [], set(valid.accepts)
        for case in cases:
            path = ".".join(case.path)
            excuses = valid.accepts & {path, f"{path}={case.how}"}
            unused -= excuses
            if excuses or case.path[-1] in ANY_VALUE or not case.statuses:
                accepted.append(replace(case, statuses=()))
            else:
                self.attempt(world, name, valid.first, excused, case)
        self.check(not unused, f"{name} has no {unused}, which valid_calls.py says that it accepts")
        self.check(world.is_untouched(), f"{name}: a refused call changed the graph or the buffer")
        for case in [*accepted, Spoilt("valid", arguments, ())] if valid.is_made else []:
            self.attempt(world, name, valid.first, excused, case)
        world.release()

    def run(self, names: list[str]) -> int:
        for name in names or self.library.header.functions:
            keys = [key for key in self.keys if key.split()[0] == name]
            is_exempt = name == "sinter_last_error" or (name.startswith(VULKAN) and not self.vulkan)
            self.check(bool(keys) or is_exempt, f"{name} is not covered; add it to valid_calls.py")
            for key in keys:
                self.spoil(key)
        print(f"{self.passed} passed, {self.failed} failed", file=self.report, flush=True)
        return self.failed > 0


def main() -> int:
    """Runs the test in a child, to see all that the library prints and to survive its crashes."""
    header, library, host_state = (Path(path).resolve() for path in sys.argv[1:4])
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+", errors="replace") as printed:
        os.chdir(folder)
        if not (child := os.fork()):
            report, status = os.fdopen(os.dup(1), "w"), 1
            os.dup2(printed.fileno(), 1)
            os.dup2(printed.fileno(), 2)
            try:
                status = Test(header, library, host_state, report).run(sys.argv[4:])
            except Exception:
                traceback.print_exc()
            ctypes.CDLL(None).fflush(None)
            os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status < 0:
            print(f"Signal {-status} in or after", LAST_CALL.value.decode())
        printed.seek(0)
        if text := printed.read():
            print(f"Something printed:\n{text}")
        return 1 if status or text else 0


if __name__ == "__main__":
    sys.exit(main())
