"""Runs sinter-replay on the capture that the tests keep, as a user would.

Usage: replay.py PROGRAM CAPTURE
"""

import json
import re
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROGRAM, CAPTURE = (Path(path).resolve() for path in sys.argv[1:3])
# The words of the frame's reads, as tests/interop/capture.rs works them out.
READS = [14, 29, 7, 0, 32, 5, 0, 51, 49, 40, 9, 6, 9, 5, 1, 4, 9, 9, 0x3FC00000, 0, 0x3FC00000, 1]


def fnv(data: bytes) -> int:
    digest = 2166136261
    for byte in data:
        digest = (digest ^ byte) * 16777619 % 2**32
    return digest


class Replay(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(suffix=" é")))

    def replay(self, *arguments: object, status: int = 0) -> subprocess.CompletedProcess[str]:
        done = subprocess.run([PROGRAM, *map(str, arguments)], cwd=self.folder, capture_output=True, encoding="utf-8")
        self.assertEqual(done.returncode, status, done.stderr)
        return done

    def test_everything_at_once(self) -> None:
        files = ["--html", "page.html", "--json", "plan.json", "--trace", "trace.json", "--code", self.folder]
        done = self.replay(CAPTURE, "--time", "--frames", "2", "--explain", "--cache", "cache", *files)
        self.assertIn(f"checksums: {fnv(struct.pack(f'{len(READS)}I', *READS)):08x} for 5 reads", done.stdout)
        self.assertRegex(done.stdout, r"unfused: .* median .*\nfused: .*\n.*the same bits\n")
        self.assertIn("(measured, one launch at a time)", done.stdout)
        self.assertRegex(done.stderr, r"\[ +[0-9.]+ s\] +compiled ")
        self.assertIn("<svg", (self.folder / "page.html").read_text("utf-8"))
        devices = json.loads((self.folder / "plan.json").read_bytes())["devices"]
        self.assertEqual(len(list(self.folder.glob("launch-*"))), sum(len(it["launches"]) for it in devices))
        events = json.loads((self.folder / "trace.json").read_bytes())["traceEvents"]
        self.assertEqual({event["args"]["number"] for event in events if "steps" in event["args"]}, {0, 1})

        cached = {path.name for path in (self.folder / "cache").rglob("*")}
        again = self.replay(CAPTURE, "--cache", "cache", "--unfused", "--quiet")
        self.assertEqual((again.stderr, {path.name for path in (self.folder / "cache").rglob("*")}), ("", cached))
        self.assertEqual(*(re.findall("checksums: .*", it.stdout) for it in (done, again)))

    def test_checking(self) -> None:
        """The frame's SPIR-V kernel has more invocations than its buffer has pairs."""
        done = self.replay(CAPTURE, "--check", "--quiet", status=1)
        self.assertRegex(done.stdout, r"\n.*step 14 .*`Out.*\n(.*\n)?the checks found faults\n")

    def test_mistakes(self) -> None:
        (self.folder / "short").write_bytes(CAPTURE.read_bytes()[:-30])
        self.assertIn('capture "short": it is damaged', self.replay("short", status=1).stderr)
        for arguments in ([], [CAPTURE, "--tim"], [CAPTURE, "--tune"], [CAPTURE, "--frames", "-1"]):
            self.assertIn("usage: ", self.replay(*arguments, status=2).stderr)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
