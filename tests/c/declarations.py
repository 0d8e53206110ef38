"""Reads sinter.h. cbindgen writes it, so its declarations have only a few shapes."""

import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Variable:
    """A field or a parameter. `type` is that of an element, as in "const char *", if `length` is set."""

    type: str
    name: str
    length: int | None

    @staticmethod
    def parse(text: str) -> "Variable":
        if callback := re.fullmatch(r"(.*)\(\*(\w+)\)(\(.*\))", text):
            return Variable(f"{callback[1]}(*){callback[3]}", callback[2], None)
        found = re.fullmatch(r"(.*?)(\w+)(?:\[(\d+)\])?", text)
        assert found, f"cannot read the declaration {text!r}"
        return Variable(found[1].strip(), found[2], int(found[3]) if found[3] else None)


@dataclass(frozen=True)
class Function:
    returns: str
    parameters: list[Variable]


class Header:
    def __init__(self, path: Path) -> None:
        text = re.sub(r"/\*.*?\*/|//[^\n]*", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)
        self.constants: dict[str, str] = dict(re.findall(r"^#define (\w+) (.+)$", text, re.MULTILINE))
        text = " ".join(re.sub(r"^#.*|\bstruct (?=\w+ [^{])", "", text, flags=re.MULTILINE).split())
        self.structs = {
            name: [Variable.parse(field.strip()) for field in fields.split(";")[:-1]]
            for name, fields in re.findall(r"typedef struct (\w+) \{(.*?)\}", text)
        }
        aliases = map(Variable.parse, re.findall(r"typedef ([^{;]*);", text))
        self.aliases = {alias.name: alias.type for alias in aliases}
        self.functions: dict[str, Function] = {}
        for returns, name, listed in re.findall(r"([\w ]+[ *])(sinter_\w+)\((.*?)\);", text):
            parameters = [] if listed == "void" else re.split(r", (?![^(]*\))", listed)
            self.functions[name] = Function(returns.strip(), list(map(Variable.parse, parameters)))

    def is_sized(self, name: str) -> bool:
        """Whether `name` is a struct that starts with struct_size, and so may grow."""
        return name in self.structs and self.structs[name][0].name == "struct_size"
