"""Times frames of vfx and crowd in which emitters and characters appear, vanish and change size.

Each emitter's two lists are swapped in every frame that it runs. A frame has a change with a chance of one in four. The
same frames are played in several ways, by each player that is named:

    unchanging  no parameters: the scene is held for a tenth of the frames at a time, with a plan for each side of the swap
    parameters  one plan, and parameters for all that changes
    background  parameters for the swaps, and a new plan in the background for every other change
    hundred     as `parameters`, with 100 of them changed in every frame
    oracle      a new unfused plan without parameters for every frame, to check the second and the third against
"""

import argparse
import os
import struct
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from frame import Frame, load
from script import BYTES, COUNTS, RANGE, WHOLE, Command, Script, Value

NO_FUSION, BACKGROUND = 1, 16
WAYS = ["unchanging", "parameters", "background", "hundred"]
WARM_UP = 100
SIZES = (1, 0.75, 0.5, 0.25)
Step = dict[str, Any]


@dataclass
class Actor:
    """An emitter, with its name, or a character. `uniforms` are those of its full size."""

    steps: list[Step]
    uniforms: bytes
    emitter: str = ""
    is_on: bool = True
    size: float = 1
    side: int = 0


class Scene:
    """Writes a script for one way of playing. `varying` names the kinds of values that are parameters."""

    def __init__(self, frames: list[Frame], varying: set[str]) -> None:
        self.script, self.random = Script(), np.random.default_rng(1)
        self.sizes = {name: buffer[0] for frame in frames for name, buffer in frame.buffers.items()}
        self.ids: dict[str, int] = {}
        for frame in frames:
            for name, (size, content) in frame.buffers.items():
                self.ids[name] = self.script.create(
                    Command.BUFFER, size, self.script.store(content) if content else 0, 0
                )
            for name, kernel in frame.kernels.items():
                constants = [(self.script.store(key.encode()), int(it)) for key, it in kernel["constants"].items()]
                source = self.script.store(kernel["wgsl"].encode())
                self.ids[f"kernel {name}"] = self.script.create(Command.KERNEL, source, *(constants or [(0, 0)])[0])
        self.shared, self.actors = cast(frames)
        self.parameters: dict[tuple[int, str], int] = {}
        self.given: dict[tuple[int, str], tuple[Any, ...]] = {}
        for number, actor in enumerate(self.actors):
            if actor.steps[0]["dispatch"] == "morph":
                self.ids[f"morphed {number}"] = self.script.create(Command.BUFFER, 32 * vertices(actor), 0, 1)
            for kind, value in self.values(actor).items():
                if kind in varying:
                    most = value[3] if kind == "skinned" else 0
                    self.parameters[number, kind] = self.script.create(Command.PARAMETER, most, *self.encode(value))
                    self.given[number, kind] = value

    def encode(self, value: tuple[Any, ...]) -> Value:
        return self.script.inline(value[1]) if value[0] == BYTES else value

    def whole(self, name: str) -> Value:
        return RANGE, self.ids[name], 0, self.sizes[name]

    def values(self, actor: Actor) -> dict[str, tuple[Any, ...]]:
        """All that may change about it."""
        uniforms, switch = bytearray(actor.uniforms), {"switch": (COUNTS, int(actor.is_on), 1, 1)}
        if actor.emitter:
            struct.pack_into("f", uniforms, 12, struct.unpack_from("f", uniforms, 12)[0] * actor.size)
            lists = [self.whole(f"{actor.emitter}.{name}") for name in ("alive", "next")]
            return {
                "uniforms": (BYTES, bytes(uniforms)),
                "alive": lists[actor.side],
                "next": lists[1 - actor.side],
                **switch,
            }
        count, (cache, offset, _) = int(vertices(actor) * actor.size), actor.steps[-1]["bindings"]["0/1"]
        struct.pack_into("I", uniforms, 0, count)
        skinned, groups = (RANGE, self.ids[cache], offset, 32 * count), (COUNTS, (count + 63) // 64, 1, 1)
        return {"uniforms": (BYTES, bytes(uniforms)), "skinned": skinned, "groups": groups, **switch}

    def dispatch(self, graph: int, step: Step, number: int = -1) -> None:
        """Records a step, which may be that of the actor with a number."""
        values = self.values(self.actors[number]) if number >= 0 else {}

        def bind(bound: Any) -> Value:
            if isinstance(bound, bytes):
                return self.script.inline(bound)
            ending = bound[0].partition(".")[2]
            kind = {"params": "uniforms", "draws": "uniforms", "skin_cache": "skinned"}.get(ending, ending)
            if (number, kind) in self.parameters:
                return RANGE, self.parameters[number, kind], 0, WHOLE
            if kind == "morphed":
                return RANGE, self.ids[f"morphed {number}"], 0, WHOLE
            return self.encode(values[kind]) if kind in values else (RANGE, self.ids[bound[0]], *bound[1:])

        groups, counts, (indirect, offset, _) = step.get("groups", [0] * 3), 0, step.get("indirect", ("", 0, 0))
        if step["dispatch"] in ("morph", "skin"):
            counts = self.parameters.get((number, "groups"), 0)
            groups = groups if counts else values["groups"][1:]
        bindings = [word for bound in step["bindings"].values() for word in bind(bound)]
        kernel = self.ids[f"kernel {step['dispatch']}"]
        self.script.add(Command.DISPATCH, graph, kernel, *groups, counts, self.ids.get(indirect, 0), offset, *bindings)

    def plan(self, plan: int, flags: int) -> None:
        self.script.add(Command.GRAPH, 0)
        for step in self.shared:
            self.dispatch(0, step)
        for number, actor in enumerate(self.actors):
            switch = self.parameters.get((number, "switch"))
            if switch:
                self.script.add(Command.GRAPH, 1)
            for step in actor.steps if switch or actor.is_on else []:
                self.dispatch(1 if switch else 0, step, number)
            if switch:
                self.script.add(Command.SWITCH, switch)
        self.script.add(Command.PLAN, plan, flags)

    def change(self, actor: Actor | None = None) -> None:
        """Three quarters of the actors are on, in the long run."""
        actor = actor or self.actors[self.random.integers(len(self.actors))]
        actor.is_on, actor.size = bool(self.random.random() < 0.75), self.random.choice(SIZES)

    def swap(self) -> None:
        for actor in self.actors:
            actor.side ^= actor.is_on

    def submit(self, plan: int, is_new: bool = False) -> None:
        """Gives the parameters that have changed their values, or all of them if the plan `is_new`."""
        words: list[int] = []
        for number, actor in enumerate(self.actors if self.parameters else []):
            for kind, value in self.values(actor).items():
                if (number, kind) in self.parameters and (is_new or self.given[number, kind] != value):
                    self.given[number, kind] = value
                    words += [self.parameters[number, kind], *self.encode(value)]
        self.script.add(Command.FRAME, plan, *words)


def vertices(character: Actor) -> int:
    return struct.unpack_from("I", character.uniforms)[0]


def cast(frames: list[Frame]) -> tuple[list[Step], list[Actor]]:
    """The steps that belong to no actor, and the actors. The swaps take the place of the emitters' copies."""
    shared: list[Step] = []
    actors: dict[tuple[str, int], Actor] = {}
    for frame in frames:
        for step in (step for step in frame.steps if "dispatch" in step):
            name, offset, size = next(bound for bound in step["bindings"].values() if not isinstance(bound, bytes))
            owner, _, ending = name.partition(".")
            if owner.startswith("emitter") or ending == "draws":
                uniforms, emitter = (frame.buffers[name][1] or b"")[offset : offset + size], owner * (ending != "draws")
                actors.setdefault((owner, offset), Actor([], uniforms, emitter)).steps.append(step)
            else:
                shared.append(step)
    return shared, list(actors.values())


def write(way: str, frames: list[Frame], count: int, warm_up: int = 0) -> Script:
    """The frame after those of the `warm_up` waits for the work in the background."""
    swaps = {"alive", "next"}
    everything = swaps | {"uniforms", "skinned", "groups", "switch"}
    scene = Scene(frames, {"parameters": everything, "hundred": everything, "background": swaps}.get(way, set()))
    for actor in scene.actors * (way != "hundred"):
        scene.change(actor)
    emitters, characters = ([it for it in scene.actors if bool(it.emitter) == kind] for kind in (True, False))
    for number in range(count):
        has_changed, period = scene.random.random() < 0.25, max(count // 20, 1) * 2
        if has_changed and way != "hundred":
            scene.change()
        if way == "unchanging" and number % period == 0:
            for plan in (0, 1):
                scene.plan(plan, 0)
                scene.swap()
        elif way == "oracle" or way != "unchanging" and number == 0 or way == "background" and has_changed:
            scene.plan(0, {"oracle": NO_FUSION, "background": BACKGROUND}.get(way, 0))
        if number in (0, warm_up) or way == "unchanging" and number % period == 0:
            scene.script.add(Command.START)
        scene.submit(number % 2 * (way == "unchanging"), is_new=number == 0 or way == "background" and has_changed)
        if way == "hundred":
            # 26 swaps of two ranges, and 16 characters with new uniforms, counts and sizes.
            for emitter in emitters[:26]:
                emitter.side ^= 1
            for character in characters[:16]:
                character.size = scene.random.choice([it for it in SIZES if it != character.size])
        elif way != "unchanging":
            scene.swap()
    for name in ("draws", "human.bounds"):
        scene.script.add(Command.READ, scene.ids[name])
    return scene.script


def play(player: str, script: Path, device: str) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each frame's time in sinter's calls before the wait and its whole time, and the reads."""
    output = subprocess.check_output([player, script], text=True, env=os.environ | {"SINTER_DEVICES": device})
    lines = [it.split() for it in output.splitlines()]
    times = np.array([it[1:] for it in lines if it[0] == "frame"], "f8")
    return times, [np.array(it[1:], "u4") for it in lines if it[0] == "read"]


def check(frames: list[Frame], count: int, runs: list[tuple[str, str]], path: Path) -> None:
    write("oracle", frames, count).save(path)
    draws, bounds = play(runs[0][1], path, runs[0][0])[1]
    for way in ("parameters", "background"):
        write(way, frames, count).save(path)
        for device, player in runs:
            reads = play(player, path, device)[1]
            # A particle's age and its lifetime may be so close that rounding decides in which frame it ends.
            np.testing.assert_allclose(reads[0].astype("f8"), draws, rtol=0.002, atol=1)
            np.testing.assert_allclose(reads[1].view("f4"), bounds.view("f4"), atol=1e-3)
    print(f"{count} frames agree with the oracle")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("players", nargs="+")
    parser.add_argument("--on", nargs="+", default=["cuda:0", "wgpu:0"], help="the devices")
    parser.add_argument("--size", default="game", choices=["test", "game"])
    parser.add_argument("--frames", type=int, default=1000)
    parser.add_argument("--checked", type=int, default=60, help="the frames that are compared with the oracle first")
    parser.add_argument("--ways", nargs="*", default=WAYS, choices=WAYS)
    options = parser.parse_args()
    frames = [load(Path(__file__).parent / "frames" / f"{name}.py", options.size) for name in ("vfx", "crowd")]
    runs = [(device, player) for device in options.on for player in options.players]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "script"
        if options.checked:
            check(frames, options.checked, runs, path)
        print(f"{'':34}{'frame, us':>18}{'before the wait, us':>27}")
        print(f"{'':34}{'mean':>9}{'median':>9}{'median':>9}{'99%':>9}{'most':>9}")
        for way in options.ways:
            write(way, frames, WARM_UP + options.frames, WARM_UP).save(path)
            for device, player in runs:
                calls, whole = play(player, path, device)[0][WARM_UP:].T
                figures = [whole.mean(), np.median(whole), *np.percentile(calls, [50, 99, 100])]
                print(f"{way:12}{device:8}{Path(player).name:14}" + "".join(f"{it:9.1f}" for it in figures))


if __name__ == "__main__":
    main()
