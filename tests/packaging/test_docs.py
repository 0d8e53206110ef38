"""Compiles the code in every Markdown page.

A block that is an excerpt of one of the project's source files is compiled with that file. Any other is compiled here.
A C or C++ fragment is the body of a function, and may use the variables of sample_context.h.
"""

import functools
import json
import re
import unittest
from pathlib import Path

from support import CHECKOUT, Sample, installed, new_folder, project_files, run, samples

HERE = Path(__file__).resolve().parent
COMPILERS = {"c": ["cc", "-xc", "-std=c99"], "cpp": ["c++", "-xc++", "-std=c++17"]}


def bare(code: str) -> str:
    return "\n" + "\n".join(line.strip() for line in code.splitlines()) + "\n"


@functools.cache
def sources(language: str) -> list[str]:
    suffix = {"cuda": ".cu", "rust": ".rs", "glsl": ".comp"}.get(language, f".{language}")
    return [bare((CHECKOUT / name).read_text(encoding="utf-8")) for name in project_files() if name.suffix == suffix]


def compile_program(language: str, code: str, *options: str | Path) -> None:
    flags = ["-Wall", "-Wextra", "-Werror", "-Wno-unused", f"-I{installed()}/include", f"-I{HERE}"]
    run(*COMPILERS[language], *flags, "-", *options, stdin=code)


def link(language: str, code: str) -> Path:
    program, lib = new_folder("sample") / "program", installed() / "lib"
    compile_program(language, code, "-o", program, f"-L{lib}", "-lsinter", f"-Wl,-rpath,{lib}")
    return program


@functools.cache
def wgsl_compiler() -> Path:
    return link("cpp", (HERE / "compile_wgsl.cpp").read_text(encoding="utf-8"))


def check(sample: Sample) -> None:
    code, place = sample.code, f'#line {sample.line} "{sample.page}"\n'
    match sample.language:
        case "text":
            pass
        case language if any(bare(code) in source for source in sources(language)):
            pass
        case "c" | "cpp" if "int main(" in code:
            run(link(sample.language, place + code))
        case "c" | "cpp":
            function = f'#include "sample_context.h"\nvoid sample(void) {{\n{place}{code}}}\n'
            compile_program(sample.language, function, "-fsyntax-only")
        case "wgsl":
            # A block of declarations is checked with an empty entry point.
            code += "" if "@compute" in code else "@compute @workgroup_size(1) fn sample() {}"
            for entry_point in re.findall(r"@compute.*?fn\s+(\w+)", code, re.DOTALL):
                run(wgsl_compiler(), entry_point, stdin=code)
        case "glsl":
            run("glslangValidator", "--stdin", "-V", "-S", "comp", stdin=code)
        case "hlsl":
            run("glslangValidator", "--stdin", "-V", "-D", "-S", "comp", "-e", "main", stdin=code)
        case "sh":
            run("bash", "-n", stdin=code)
        case "json":
            json.loads(code)
        case "cmake":
            # A function's body is only parsed. test_routes.py builds the blocks of the page that teaches linking.
            script = new_folder("sample") / "sample.cmake"
            script.write_text(f"function(sample)\n{code}endfunction()\n", encoding="utf-8")
            run("cmake", "-P", script)
        case _:
            raise AssertionError("nothing compiles this block: make it an excerpt of a source file, or mark it as text")


class Samples(unittest.TestCase):
    def test_every_block(self) -> None:
        found = list(samples())
        self.assertLessEqual({"c", "cpp", "go", "zig"}, {sample.language for sample in found})
        for sample in found:
            with self.subTest(f"{sample.page}:{sample.line}"):
                check(sample)

    def test_a_wrong_block_is_noticed(self) -> None:
        wrong = [("c", "sinter_plan_submit(plan);\n"), ("go", "nothing()\n")]
        wrong += [("cpp", "pool.graph();\n"), ("cpp", "run.wait(3).value();\n")]
        for language, code in [*wrong, ("wgsl", "const x: u32 = 1.5;\n"), ("cmake", "project(\n")]:
            with self.subTest(language), self.assertRaises(AssertionError):
                check(Sample(Path("page.md"), 1, language, code))
        check(Sample(Path("page.md"), 1, "wgsl", "const x: u32 = 1;\n"))
