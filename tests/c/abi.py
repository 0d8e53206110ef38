"""Compares sinter.h's struct sizes, field offsets, constants and signatures with the record in abi.txt."""

import argparse
import difflib
import subprocess
import sys
import tempfile
from pathlib import Path

from declarations import Header

RECORD = Path(__file__).with_name("abi.txt")
INCLUDE = Path(__file__).resolve().parents[2] / "include"


def layouts(header: Header) -> list[str]:
    """Has the C compiler lay out the structs. It refuses a descriptor whose padding could pass for a later field."""
    body = []
    for name, fields in sorted(header.structs.items()):
        body.append(f'printf("{name}: %zu bytes\\n", sizeof({name}));')
        for field in fields:
            length = f"[{field.length}]" if field.length else ""
            place = f"offsetof({name}, {field.name})"
            body.append(f'printf("{name}.{field.name}: {field.type}{length} at %zu\\n", {place});')
        if header.is_sized(name):
            end = f"{place} + sizeof(({name}){{0}}.{fields[-1].name})"
            body.append(f'_Static_assert({end} == sizeof({name}), "{name} ends with padding");')
    source = "\n".join(["#include <sinter.h>", "#include <stdio.h>", "int main(void) {", *body, "}"])
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "layouts")
        subprocess.run(["cc", "-std=c11", f"-I{INCLUDE}", "-xc", "-", "-o", program], input=source.encode(), check=True)
        return subprocess.check_output([program], text=True).splitlines()


def describe(header: Header) -> list[str]:
    lines = [f"{name} = {value}" for name, value in header.constants.items() if not name.startswith("SINTER_VERSION_")]
    lines += [f"{name} = {meaning}" for name, meaning in header.aliases.items()]
    for name, function in header.functions.items():
        lines.append(f"{name}({', '.join(parameter.type for parameter in function.parameters)}): {function.returns}")
    return layouts(header) + sorted(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--extend", action="store_true", help="record what is new, if nothing else has changed")
    parser.add_argument("--break", action="store_true", dest="force", help="record the header, whatever has changed")
    options = parser.parse_args()

    header = Header(INCLUDE / "sinter.h")
    recorded, current = RECORD.read_text(encoding="utf-8").splitlines(), describe(header)
    # A struct that carries its size may grow. It cannot shrink without losing a field.
    breaks = any(line not in current and not header.is_sized(line.split(":")[0]) for line in recorded)
    if options.force or (options.extend and not breaks):
        RECORD.write_text("\n".join(current) + "\n", encoding="utf-8")
    elif recorded != current:
        print(*difflib.unified_diff(recorded, current, RECORD.name, "sinter.h", n=0, lineterm=""), sep="\n")
        if breaks:
            print("That breaks programs that were built before. If it is meant to, run scripts/header.sh --break")
        else:
            print("The record lacks what is new. Run scripts/header.sh")
        return 1
    print(f"{RECORD.name} matches {len(header.structs)} structs and {len(header.functions)} functions")
    return 0


if __name__ == "__main__":
    sys.exit(main())
