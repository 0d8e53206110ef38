"""Copies of sinter outside the checkout, and the manual's code. Every folder's name has a space."""

import atexit
import functools
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
PROFILE = os.environ.get("SINTER_CARGO_PROFILE", "dist")
# Every build from source shares the checkout's target folder, so the dependencies are compiled once.
SHARE_CARGO = [f"-DSINTER_CARGO_PROFILE={PROFILE}", f"-DSINTER_CARGO_TARGET_DIR={CHECKOUT / 'target'}"]

SCRATCH = Path(tempfile.mkdtemp(prefix="sinter packaging "))
atexit.register(shutil.rmtree, SCRATCH)


def run(*command: str | Path, cwd: Path = SCRATCH, stdin: str = "", **variables: str | Path) -> str:
    """Returns the standard output of a command that must succeed. `variables` are added to its environment."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    # pkg-config escapes each byte of a name that is not ASCII, and that is no longer UTF-8.
    done = subprocess.run(command, cwd=cwd, env=environment, input=stdin, capture_output=True, errors="surrogateescape")
    if done.returncode:
        raise AssertionError(f"{shlex.join(map(str, command))} gave {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def new_folder(name: str) -> Path:
    return Path(tempfile.mkdtemp(prefix=f"{name} ", dir=SCRATCH))


@functools.cache
def project_files() -> list[Path]:
    """The checkout's files that git does not ignore, committed or not."""
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT).split("\0")
    return [Path(name) for name in names if (CHECKOUT / name).is_file()]


def copy_sources(to: Path) -> Path:
    """The files keep their times, so cargo takes them for those that it has built."""
    for name in project_files():
        (to / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(CHECKOUT / name, to / name)
    return to


@functools.cache
def built() -> tuple[Path, Path]:
    """An install that has been moved, and a packed archive. Their sources and their build folder are gone."""
    home, kept = new_folder("first home"), new_folder("zweites Zuhause ü")
    source, build = copy_sources(home / "source"), home / "build"
    run("cmake", "-S", source, "-B", build, "-DSINTER_BUILD_TESTS=OFF", "-DCMAKE_INSTALL_LIBDIR=lib", *SHARE_CARGO)
    run("cmake", "--build", build, "--target", "package")
    run("cmake", "--install", build, "--prefix", home / "sinter")
    (archive,) = build.glob("sinter-*.tar.gz")
    moved = (home / "sinter").rename(kept / "sinter"), archive.rename(kept / archive.name)
    shutil.rmtree(home)
    return moved


def installed() -> Path:
    return built()[0]


@dataclass(frozen=True)
class Sample:
    page: Path
    line: int
    language: str
    code: str


def samples() -> Iterator[Sample]:
    """The fenced blocks of every Markdown page."""
    for page in project_files():
        text = (CHECKOUT / page).read_text(encoding="utf-8") if page.suffix == ".md" else ""
        for block in re.finditer(r"^ *```(\S*)\n(.*?)^ *```$", text, re.MULTILINE | re.DOTALL):
            yield Sample(page, text.count("\n", 0, block.start(2)) + 1, block[1], textwrap.dedent(block[2]))


def sample(page: str, part: str) -> str:
    """The one block of docs/`page`.md that holds `part`."""
    (code,) = (found.code for found in samples() if found.page == Path(f"docs/{page}.md") and part in found.code)
    return code
