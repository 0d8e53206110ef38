"""Follows docs/getting-started.md along each of its routes, with the page's own code, and runs a frame."""

import os
import re
import unittest
from pathlib import Path

from support import CHECKOUT, PROFILE, SHARE_CARGO, built, copy_sources, installed, new_folder, run, sample

PAGE = "getting-started"
FIND_PACKAGE = "find_package(sinter 0.1 CONFIG REQUIRED)"
OUTPUT = sample(PAGE, "6 24 54 96")


def new_project(*replacements: tuple[str, str]) -> Path:
    folder, text = new_folder("my engine"), sample(PAGE, "project(hello")
    for old, new in replacements:
        assert old in text, f"the page's CMakeLists.txt lacks {old}"
        text = text.replace(old, new)
    (folder / "CMakeLists.txt").write_text(text, encoding="utf-8")
    (folder / "main.cpp").write_text(sample(PAGE, "int main"), encoding="utf-8")
    return folder


def build_from_source(project: Path) -> str:
    run("cmake", "-S", ".", "-B", "build", *SHARE_CARGO, cwd=project)
    run("cmake", "--build", "build", "--parallel", "2", cwd=project)
    return run(project / "build/hello")


def follow(part: str, project: Path, prefix: Path) -> str:
    """Runs the page's commands that hold `part`, with `prefix` as $HOME/sinter and with no Rust that works."""
    assert prefix.name == "sinter"
    no_rust = new_folder("no rust")
    for tool in ["cargo", "rustc"]:
        (no_rust / tool).symlink_to("/bin/false")
    path = os.pathsep.join([str(no_rust), *os.get_exec_path()])
    return run("bash", "-ec", sample(PAGE, part), cwd=project, HOME=prefix.parent, PATH=path)


def needed(binary: Path) -> list[str]:
    return re.findall(r"\(NEEDED\).*\[(.*)\]", run("readelf", "--dynamic", binary))


def state(folder: Path) -> dict[Path, int]:
    """A folder's time also shows a file that came and went."""
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


class FromGit(unittest.TestCase):
    def test_fetch_content(self) -> None:
        origin = copy_sources(new_folder("origin"))
        run("git", "init", "--initial-branch=main", cwd=origin)
        run("git", "add", "--all", cwd=origin)
        run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Snapshot", cwd=origin)
        fetch = sample(PAGE, "FetchContent_Declare").replace("https://example.com/sinter.git", origin.as_uri())
        project = new_project((FIND_PACKAGE, fetch))
        self.assertEqual(build_from_source(project), OUTPUT)
        self.assertEqual(run("git", "status", "--short", "--ignored", cwd=project / "build/_deps/sinter-src"), "")


class FromSource(unittest.TestCase):
    def test_add_subdirectory(self) -> None:
        static = "add_executable(alone main.cpp)\ntarget_link_libraries(alone PRIVATE sinter::static)\n"
        project = new_project((FIND_PACKAGE, sample(PAGE, "add_subdirectory") + static))
        source = copy_sources(project / "third_party/sinter")
        before = state(source)
        self.assertEqual(build_from_source(project), OUTPUT)
        self.assertEqual(run(project / "build/alone"), OUTPUT)
        run("cmake", "--install", "build", "--prefix", "shipped", cwd=project)
        self.assertFalse((project / "shipped").exists(), "sinter added its files to the host's install")

        run("cmake", "-S", ".", "-B", "plain", cwd=project)
        cargo_folder = f"SINTER_CARGO_TARGET_DIR:PATH={project}/plain/third_party/sinter/cargo\n"
        self.assertIn(cargo_folder, run("cmake", "-N", "-L", "plain", cwd=project))
        self.assertEqual(state(source), before)

    def test_cargo_alone(self) -> None:
        folder = new_folder("checkout")
        for name in ["include", "examples"]:
            (folder / name).symlink_to(CHECKOUT / name)
        (folder / "target").mkdir()
        (folder / "target/release").symlink_to(CHECKOUT / "target" / PROFILE.replace("dev", "debug"))
        run("cargo", "build", "--locked", "--profile", PROFILE, cwd=CHECKOUT)
        run("bash", "-ec", sample(PAGE, "cargo build --release").replace("cargo build --release", ""), cwd=folder)
        self.assertEqual(run(folder / "minimal"), "1 4 9 16\n")


class Installed(unittest.TestCase):
    def test_find_package(self) -> None:
        project = new_project()
        self.assertTrue(follow("CMAKE_PREFIX_PATH", project, installed()).endswith(OUTPUT))
        self.assertIn("libsinter.so.0", needed(project / "build/hello"))

    def test_find_package_static(self) -> None:
        project = new_project(("sinter::sinter", "sinter::static"))
        self.assertTrue(follow("CMAKE_PREFIX_PATH", project, installed()).endswith(OUTPUT))
        self.assertNotIn("libsinter.so.0", needed(project / "build/hello"))

    def test_a_later_version_is_not_found(self) -> None:
        for version in ["0.999", "999"]:
            with self.assertRaisesRegex(AssertionError, rf'requested\s+version\s+"{version}"'):
                follow("CMAKE_PREFIX_PATH", new_project(("sinter 0.1", f"sinter {version}")), installed())

    def test_pkg_config(self) -> None:
        project = new_project()
        follow("pkg-config", project, installed())
        self.assertEqual(run(project / "hello"), OUTPUT)

    def test_pkg_config_static_beside_other_rust(self) -> None:
        folder, lib = new_folder("static"), installed() / "lib"
        rust = '#[no_mangle] pub extern "C" fn other() -> bool { std::panic::catch_unwind(|| panic!()).is_err() }'
        run("rustc", "--edition=2021", "--crate-type=staticlib", "-", "-o", "libother.a", cwd=folder, stdin=rust)
        flags = run("pkg-config", "--static", "--cflags", "--libs", "sinter", PKG_CONFIG_PATH=lib / "pkgconfig")
        inputs: list[str | Path] = [CHECKOUT / "examples/minimal.c", "-uother", "libother.a", lib / "libsinter.a"]
        run("xargs", "cc", "-Wl,--as-needed", "-o", "minimal", *inputs, cwd=folder, stdin=flags)
        self.assertEqual(run(folder / "minimal"), "1 4 9 16\n")

    def test_sinter_info(self) -> None:
        self.assertRegex(follow("bin/sinter-info", new_folder("anywhere"), installed()), "Self-test on .*: passed")


class Packed(unittest.TestCase):
    prefix: Path
    library: Path

    @classmethod
    def setUpClass(cls) -> None:
        cls.prefix = new_folder("unpacked") / "sinter"
        cls.prefix.mkdir()
        cls.library = cls.prefix / "lib/libsinter.so"
        run("tar", "--extract", "--strip-components=1", "--file", built()[1], cwd=cls.prefix)

    def test_it_runs_a_frame(self) -> None:
        project = new_project()
        self.assertTrue(follow("CMAKE_PREFIX_PATH", project, self.prefix).endswith(OUTPUT))
        self.assertRegex(follow("bin/sinter-info", project, self.prefix), "Self-test on .*: passed")

    def test_it_holds_no_path_of_its_build(self) -> None:
        for path in [*self.prefix.rglob("*"), *installed().rglob("*")]:
            if path.suffix in (".cmake", ".pc"):
                self.assertNotRegex(path.read_text(encoding="utf-8"), f"first.?.home|{re.escape(str(CHECKOUT))}")
        self.assertNotIn("PATH)", run("readelf", "--dynamic", self.library))

    def test_the_exports_are_those_of_the_header(self) -> None:
        declared = set(re.findall(r"(sinter_\w+)\(", (self.prefix / "include/sinter.h").read_text(encoding="utf-8")))
        for library, scope in [(self.library, "--dynamic"), (self.prefix / "lib/libsinter.a", "--extern-only")]:
            exports = re.findall(r"^\w+ \w (.+)$", run("nm", "--defined-only", scope, library), re.MULTILINE)
            self.assertEqual(set(exports), declared)

    def test_it_links_only_the_c_runtime(self) -> None:
        for name in needed(self.library):
            self.assertRegex(name, r"^(lib(c|m|dl|rt|util|pthread|gcc_s)|ld-linux.*)\.so")
        self.assertRegex(run("readelf", "--dynamic", self.library), r"(?s)soname: \[libsinter\.so\.0\].*NODELETE")

    @unittest.skipUnless(PROFILE == "dist", "only the library that is shipped has a limit")
    def test_its_size(self) -> None:
        size = self.library.stat().st_size
        print(f"{size:,} bytes ... ", end="", flush=True)
        self.assertLessEqual(size, 10_000_000)
