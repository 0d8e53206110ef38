#!/usr/bin/env python3
"""Measures sinter's checking mode on workloads: whether it is quiet, how long it takes, and which bugs it finds."""

import argparse
import random
import re
import statistics
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import plant
from frame import Frame, Results, load
from on_sinter import CHECKS, PLAN_FLAGS, Report, Runner
from race import best_times, difference

# The checks of each timed runner. The first has none, and runs fused.
TIMED = {
    "normal": 0,
    "bounds+floats": CHECKS["bounds"] | CHECKS["floats"],
    "+fusion": CHECKS["bounds"] | CHECKS["floats"] | CHECKS["fusion"],
    "+races": sum(CHECKS.values()),
}


def quiet(frames: dict[str, Frame], options: argparse.Namespace) -> bool:
    """Runs each workload for three frames with every check. None may be reported, and the results must be right."""
    total = 0
    for name, frame in frames.items():
        runner = Runner(frame, options.on, 0, sum(CHECKS.values()))
        reports = runner.reports()
        if frame.check:
            frame.check(runner.results())
        reports += runner.reports() + runner.reports()
        runner.close()
        print(
            f"{name:18} {len(reports)} reports", *dict.fromkeys(it.message for it in reports), sep="\n    ", flush=True
        )
        total += len(reports)
    return total == 0


def timed(frames: dict[str, Frame], options: argparse.Namespace) -> bool:
    """Prints each workload's normal time, and how many times as long it takes unfused and with more and more checks."""
    rows = []
    for name, frame in frames.items():
        runners = {title: Runner(frame, options.on, 0, checks) for title, checks in TIMED.items()}
        runners["unfused"] = Runner(frame, options.on, PLAN_FLAGS["unfused"])
        times = best_times(runners, options.seconds)
        for runner in runners.values():
            runner.close()
        normal = times.pop("normal")
        rows.append({title: seconds / normal for title, seconds in times.items()})
        print(
            f"{name:18} {normal * 1e6:9.0f} us", *(f"{k} {v:5.1f}x" for k, v in rows[-1].items()), sep=" | ", flush=True
        )
    for title, mean in (("geometric mean", statistics.geometric_mean), ("worst", max)):
        print(f"{title:31}", *(f"{key} {mean([row[key] for row in rows]):5.1f}x" for key in rows[0]), sep=" | ")
    return True


def is_found(bug: plant.Bug, report: Report) -> bool:
    """A race has two lines, of which either may be the bug's. A missing barrier leaves no line: the report must then be
    of a race within a workgroup, and both its lines must name its variable."""
    if (report.kind, report.file) != (bug.kind, bug.kernel):
        return False
    lines = [report.line, *map(int, re.findall(r"(?:reads|writes) at [^ ]*:(\d+)", report.message))]
    if bug.pattern != "a barrier is missing":
        return bug.line in lines
    source = bug.source.split("\n")
    return "no barrier" in report.message and all(report.variable in source[line - 1] for line in lines)


def first_frame(frame: Frame, beside: Runner) -> tuple[Results, list[Report]]:
    """Runs a frame unfused in another runner's pool, which has compiled all but its changed kernel."""
    runner = Runner(frame, "", PLAN_FLAGS["unfused"], pool=beside.pool)
    try:
        reports = runner.reports()
        return runner.results(), reports
    finally:
        runner.close()


def planted(frames: dict[str, Frame], options: argparse.Namespace) -> bool:
    """Plants bugs at random, one at a time, until enough of each kind have changed a result. 95% must be found."""
    changing, found = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for name, frame in frames.items():
        checks = CHECKS["bounds"] | CHECKS["races"] | CHECKS["floats"]
        plain, checked = (Runner(frame, options.on, PLAN_FLAGS["unfused"], flags) for flags in (0, checks))
        right, bugs = first_frame(frame, plain)[0], list(plant.bugs(frame))
        random.Random(f"{options.seed} {name}").shuffle(bugs)
        tried, kept = Counter[str](), Counter[str]()
        for bug in bugs:
            quota = "missing" if bug.pattern == "a barrier is missing" else bug.kind
            if kept[quota] >= options.bugs or tried[quota] >= 4 * options.bugs:
                continue
            wrong = replace(
                frame, kernels=frame.kernels | {bug.kernel: frame.kernels[bug.kernel] | {"wgsl": bug.source}}
            )
            try:
                results = first_frame(wrong, plain)[0]
            except RuntimeError:
                continue  # It is not valid WGSL, or the driver has ended a loop that it made endless.
            tried[quota] += 1
            if not difference(frame, results, right):
                continue
            reports = first_frame(wrong, checked)[1]
            is_hit = any(is_found(bug, report) for report in reports)
            kept[quota] += 1
            changing[bug.kind, bug.pattern] += 1
            found[bug.kind, bug.pattern] += is_hit
            if not is_hit:
                line = bug.source.split("\n")[bug.line - 1].strip()
                print(f"    MISSED {bug.kernel}:{bug.line}, {bug.pattern}: {line}")
                print(*(f"        {it.message}" for it in reports[:3]), sep="\n")
        plain.close()
        checked.close()
        print(f"{name:18} {kept.total()} of {tried.total()} bugs changed a result", flush=True)
    for (kind, pattern), count in sorted(changing.items()):
        print(f"{kind:8} {pattern:42} found {found[kind, pattern]} of {count}")
    print(f"found {found.total()} of {changing.total()} at the right line")
    return found.total() >= 0.95 * changing.total() > 0


def main() -> int:
    jobs = {"quiet": quiet, "time": timed, "plant": planted}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("workloads", type=Path, nargs="+")
    parser.add_argument("--size", choices=("test", "game", "large"), default="test")
    parser.add_argument("--on", default="wgpu:0", help="a device list")
    parser.add_argument("--seconds", type=float, default=0.15, help="time each runner for this long")
    parser.add_argument("--bugs", type=int, default=3, help="for each workload and each kind")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    frames = {path.name.split(".")[0]: load(path, options.size) for path in options.workloads}
    return 0 if jobs[options.job](frames, options) else 1


if __name__ == "__main__":
    sys.exit(main())
