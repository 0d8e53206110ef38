"""Writes the scripts of calls that the players in benches/changing make, each through one language's interface.

A script is 64-bit words. The first two give where its commands start and end, in words, and texts and contents lie
between. A command is its number, the count of its operands, and those. Objects are numbered from 1, and 0 is none.
A value is a SINTER_PARAMETER_* and three words: a buffer, an offset and a size; an offset into the file and a size; or
counts. A player has two graphs and two plans.

    BUFFER     object, size, contents, is scratch
    KERNEL     object, source, a constant's name, its value
    PARAMETER  object, the most bytes, a value
    GRAPH      graph                     empties it
    DISPATCH   graph, kernel, three counts, their parameter, the buffer and the offset of indirect ones, values to bind
    SWITCH     parameter                 adds the second graph to the first, to run if the parameter is 1
    PLAN       plan, flags               plans the first graph
    FRAME      plan, parameters each with a value
    START                                waits for the first plan's background, and starts the clock
    READ       buffer                    prints "read" and its words

FRAME submits and waits. It prints "frame", and the microseconds from the last FRAME or START to the end of each.
"""

from enum import IntEnum
from pathlib import Path

import numpy as np

Value = tuple[int, int, int, int]
RANGE, BYTES, COUNTS = 1, 3, 4
WHOLE = 2**64 - 1
Command = IntEnum("Command", "BUFFER KERNEL PARAMETER GRAPH DISPATCH SWITCH PLAN FRAME START READ", start=0)


class Script:
    def __init__(self) -> None:
        self.data, self.objects = bytearray(16), 0
        self.words: list[int] = []

    def store(self, content: bytes) -> int:
        """Adds bytes with a NUL after them, and gives their offset."""
        offset = len(self.data)
        self.data += content + bytes(8 - len(content) % 8)
        return offset

    def inline(self, content: bytes) -> Value:
        return BYTES, self.store(content), len(content), 0

    def add(self, command: Command, *operands: int) -> None:
        self.words += [command, len(operands), *operands]

    def create(self, command: Command, *operands: int) -> int:
        self.objects += 1
        self.add(command, self.objects, *operands)
        return self.objects

    def save(self, path: Path) -> None:
        start = len(self.data) // 8
        self.data[:16] = np.array([start, start + len(self.words)], "u8").tobytes()
        path.write_bytes(self.data + np.array(self.words, "u8").tobytes())
