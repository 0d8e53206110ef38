"""Follows docs/languages.md for Go and Zig, with an installed sinter. CTest covers C++."""

import shutil
import unittest
from pathlib import Path

from support import CHECKOUT, installed, new_folder, run, sample

TOOLCHAIN = CHECKOUT / "scripts/toolchain.sh"


def shell(language: str, commands: str, folder: Path, **variables: str | Path) -> str:
    """The toolchain keeps the real home folder, for its caches."""
    commands = commands.replace("$HOME/sinter", "$SINTER")
    return run(TOOLCHAIN, language, "bash", "-ec", commands, cwd=folder, stdin="", SINTER=installed(), **variables)


def go(commands: str, folder: str) -> str:
    """Works on a copy, for which Go has cached neither an older header nor an older answer of pkg-config."""
    lib, copy = installed() / "lib", new_folder("go")
    for part in ["go", "examples/go", "benches/changing/go"]:
        shutil.copytree(CHECKOUT / part, copy / part)
    return shell("go", commands, copy / folder, PKG_CONFIG_PATH=lib / "pkgconfig", LD_LIBRARY_PATH=lib)


class Go(unittest.TestCase):
    def test_a_new_module(self) -> None:
        parent = new_folder("go")
        shutil.copytree(CHECKOUT / "go", parent / "sinter/go")
        (parent / "hello").mkdir()
        shutil.copy(CHECKOUT / "examples/go/main.go", parent / "hello")
        commands = "go mod init hello\n" + sample("languages", "go mod edit")
        self.assertEqual(shell("go", commands, parent / "hello"), "[1 4 9 16]\n")

    def test_the_example(self) -> None:
        self.assertEqual(go("go vet . && go run .", "examples/go"), "[1 4 9 16]\n")

    def test_the_benchmark_builds(self) -> None:
        self.assertEqual(go("go vet .", "benches/changing/go"), "")

    def test_the_package_under_the_race_detector(self) -> None:
        self.assertRegex(go("go vet . && go test -race -count=1 .", "go"), r"^ok\s+sinter\s+[0-9.]+s\n$")


class Zig(unittest.TestCase):
    def test_the_example(self) -> None:
        folder = new_folder("zig")
        for source in CHECKOUT.glob("examples/zig/*.zig"):
            shutil.copy(source, folder)
        self.assertEqual(shell("zig", sample("languages", "zig build"), folder), "1 4 9 16\n")
