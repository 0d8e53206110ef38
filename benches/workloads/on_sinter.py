"""Replays a frame through sinter's C API."""

import ctypes as c
import os
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from frame import LINEAR, Frame, Image, Range, Results, View

U32 = c.c_uint32
U64 = c.c_uint64
TEXT = c.c_char_p
POINTER = c.c_void_p
MEASURE, FOREVER = 1, U64(2**64 - 1)
# SINTER_PLAN_NO_FUSION and SINTER_PLAN_EAGER, by the suffix of a runner's name. A tuned plan starts as a default one.
PLAN_FLAGS = {"": 0, "unfused": 1, "eager": 4, "tuned": 0}
# SINTER_POOL_CHECK_*, SINTER_REPORT_* from 1 up, and SINTER_ERROR_CHECK.
CHECKS = {"bounds": 1, "races": 2, "floats": 4, "fusion": 8}
REPORT_KINDS, HAS_FAULTS = ("bounds", "race", "barrier", "float", "fusion", "print"), 14
# SINTER_FORMAT_*, SINTER_IMAGE_3D, and the flags of a sampler that blends texels.
FORMATS, VOLUME, BLENDS = {"rgba8unorm": 37, "rgba16float": 97, "r32float": 100}, 2, 3


def struct(**fields: Any) -> Any:
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


def desc(second: Any = U32, **fields: Any) -> Any:
    kind = struct(struct_size=U32, second=second, flags=U64, label=TEXT, **fields)
    return lambda **values: c.byref(kind(struct_size=c.sizeof(kind), **values))


CRange = struct(buffer=U64, offset=U64, size=U64)
Constant = struct(name=TEXT, value=c.c_double)
Binding = struct(name=TEXT, group=U32, binding=U32, range=CRange, data=TEXT, data_size=U64)
Region = struct(image=U64, level=U32, origin=U32 * 3, size=U32 * 3, reserved=U32)
Pitch = struct(row_bytes=U32, rows=U32)
CView = struct(image=U64, first_level=U32, level_count=U32, first_layer=U32, layer_count=U32)
ImageBinding = struct(
    name=TEXT, group=U32, binding=U32, view=CView, sampler=U64, texels=CRange, format=U32, element=U32
)
Stats = struct(struct_size=U32, devices=U32, steps=U64, launches=U64, dispatches=U64, transfers=U64)
TuneStats = struct(struct_size=U32, changed=U32, before_ns=c.c_double, after_ns=c.c_double)
Timing = struct(
    struct_size=U32,
    device=U32,
    gpu_ns=c.c_double,
    overhead_ns=c.c_double,
    readback=U64,
    density=c.c_double,
    steps=c.POINTER(U32),
    step_count=U64,
)
CReport = struct(struct_size=U32, kind=U32, step=U32, line=U32, count=U64, file=TEXT, variable=TEXT, message=TEXT)
pool_desc = desc(devices=TEXT, cache=TEXT, budget=U64, staging=U64, log=POINTER, log_user=POINTER)
buffer_desc = desc(size=U64, data=TEXT, cuda_pointer=POINTER)
image_desc = desc(format=U32, kind=U32, size=U32 * 3, levels=U32)
sampler_desc = desc(address=U32 * 3, border=U32, lods=c.c_float * 2, max_anisotropy=U32, reserved=U32)
kernel_desc = desc(
    wgsl=TEXT,
    wgsl_size=U64,
    entry_point=TEXT,
    constants=c.POINTER(Constant),
    constant_count=U64,
    spirv=TEXT,
    spirv_size=U64,
)
dispatch_desc = desc(
    U32 * 3,
    kernel=U64,
    bindings=c.POINTER(Binding),
    binding_count=U64,
    indirect=CRange,
    pin=U32,
    reserved=U32,
    element_sizes=POINTER,
    images=c.POINTER(ImageBinding),
    image_count=U64,
    counts=U64,
)
plan_desc = desc()
submit_desc = desc(writes=POINTER, write_count=U64, after=POINTER, after_count=U64, before=POINTER, before_count=U64)


class Report(NamedTuple):
    kind: str
    line: int
    file: str
    variable: str
    message: str


class Runner:
    """A frame that is recorded and planned on `pool`, or else on one of its own. `SINTER_LIBRARY` names the library."""

    def __init__(self, frame: Frame, devices: str, plan_flags: int, checks: int = 0, pool: U64 | None = None) -> None:
        self.library = c.CDLL(os.environ["SINTER_LIBRARY"])
        self.library.sinter_last_error.restype = TEXT
        self.frame, self.made = frame, list[tuple[str, U64]]()
        self.pool = pool or self.make("pool", pool_desc(devices=devices.encode(), flags=checks))
        self.buffers = {
            name: self.make("buffer", self.pool, buffer_desc(label=name.encode(), size=size, data=data))
            for name, (size, data) in frame.buffers.items()
        }
        self.images = {name: self.image(name, image) for name, image in frame.images.items()}
        self.sampler = self.make("sampler", self.pool, sampler_desc(flags=BLENDS))
        self.began = perf_counter()
        self.kernels = {name: self.compile(name, kernel) for name, kernel in frame.kernels.items()}
        graph = self.make("graph", self.pool, None)
        for step in frame.steps:
            self.record(graph, step)
        self.plan = self.make("plan", graph, plan_desc(flags=plan_flags))
        self.setup_seconds = perf_counter() - self.began

    @property
    def launches(self) -> int:
        stats = Stats(struct_size=c.sizeof(Stats))
        self.call("plan_get_stats", self.plan, c.byref(stats))
        return int(stats.launches)

    def tune(self, seconds: float) -> dict[str, float]:
        """Tunes the plan for up to this long, and returns what sinter says it found."""
        stats, start = TuneStats(struct_size=c.sizeof(TuneStats)), perf_counter()
        self.call("plan_tune", self.plan, U64(int(seconds * 1e9)), c.byref(stats))
        return {
            "took_s": perf_counter() - start,
            "before_us": stats.before_ns / 1000,
            "after_us": stats.after_ns / 1000,
        }

    def call(self, name: str, *arguments: Any) -> None:
        if getattr(self.library, f"sinter_{name}")(*arguments):
            raise RuntimeError(f"sinter_{name}: {self.library.sinter_last_error().decode()}")

    def make(self, kind: str, *arguments: Any) -> U64:
        handle = U64()
        self.call(f"{kind}_create", *arguments, c.byref(handle))
        self.made.append((kind, handle))
        return handle

    def image(self, name: str, image: Image) -> U64:
        shape = {"kind": VOLUME * (image.size[2] > 1), "size": image.size, "levels": image.levels}
        handle = self.make("image", self.pool, image_desc(label=name.encode(), format=FORMATS[image.format], **shape))
        if image.data:
            self.call("image_write", Region(handle), image.data, U64(len(image.data)), Pitch())
        return handle

    def compile(self, name: str, kernel: dict[str, Any]) -> U64:
        values = [Constant(key.encode(), value) for key, value in kernel.get("constants", {}).items()]
        spirv = kernel.get("spirv")
        source = {"spirv": spirv, "spirv_size": len(spirv)} if spirv else {"wgsl": kernel["wgsl"].encode()}
        return self.make(
            "kernel",
            self.pool,
            kernel_desc(
                label=name.encode(),
                entry_point=kernel["entry_point"].encode(),
                **source,
                constants=(Constant * len(values))(*values),
                constant_count=len(values),
            ),
        )

    def range(self, where: Range) -> Any:
        return CRange(self.buffers[where[0]], where[1], where[2])

    def record(self, graph: U64, step: dict[str, Any]) -> None:
        if "copy" in step:
            return self.call("graph_copy", graph, self.range(step["to"]), self.range(step["copy"]))
        if "clear" in step:
            return self.call("graph_fill", graph, self.range(step["clear"]), U32(0))
        bindings, images = [], []
        for slot, value in step["bindings"].items():
            variable = (None, *map(int, slot.split("/")))
            if value is LINEAR:
                images.append(ImageBinding(*variable, sampler=self.sampler))
            elif isinstance(value, View):
                images.append(ImageBinding(*variable, view=CView(self.images[value.image], value.level, 1)))
            elif isinstance(value, bytes):
                bindings.append(Binding(*variable, data=value, data_size=len(value)))
            else:
                bindings.append(Binding(*variable, range=self.range(value)))
        grid = (
            {"indirect": self.range(step["indirect"])} if "indirect" in step else {"second": (U32 * 3)(*step["groups"])}
        )
        return self.call(
            "graph_dispatch",
            graph,
            dispatch_desc(
                label=step["dispatch"].encode(),
                kernel=self.kernels[step["dispatch"]],
                bindings=(Binding * len(bindings))(*bindings),
                binding_count=len(bindings),
                images=(ImageBinding * len(images))(*images),
                image_count=len(images),
                **grid,
            ),
        )

    def run(self, frames: int = 1) -> float:
        """Submits this many frames one behind the other, as an engine does, and returns the wall seconds for each."""
        submit, wait, run = self.library.sinter_plan_submit, self.library.sinter_run_wait, U64()
        outs, start = [None] * (frames - 1) + [c.byref(run)], perf_counter()
        failed = any(submit(self.plan, None, out) for out in outs) or wait(run, FOREVER)
        seconds = perf_counter() - start
        if failed:
            raise RuntimeError(self.library.sinter_last_error().decode())
        self.call("run_release", run)
        return seconds / frames

    def reports(self) -> list[Report]:
        """Runs one frame, and returns what the pool's checks have found."""
        run, count, reports = U64(), U32(), list[Report]()
        self.call("plan_submit", self.plan, None, c.byref(run))
        self.made.append(("run", run))
        if self.library.sinter_run_wait(run, FOREVER) not in (0, HAS_FAULTS):
            raise RuntimeError(self.library.sinter_last_error().decode())
        self.call("run_get_report_count", run, c.byref(count))
        for index in range(count.value):
            it = CReport(struct_size=c.sizeof(CReport))
            self.call("run_get_report", run, U32(index), c.byref(it))
            texts = (text.decode() for text in (it.file, it.variable, it.message))
            reports.append(Report(REPORT_KINDS[it.kind - 1], it.line, *texts))
        return reports

    def time(self) -> float:
        return self.run(frames=16)

    def results(self) -> Results:
        results = {}
        for name, output in self.frame.outputs.items():
            run, data, size = U64(), POINTER(), U64()
            if isinstance(output.where, View):
                self.call("image_read", Region(self.images[output.where.image]), Pitch(), c.byref(run))
            else:
                self.call("buffer_read", self.range(output.where), c.byref(run))
            self.call("run_wait", run, FOREVER)
            self.call("run_result", run, U32(0), c.byref(data), c.byref(size))
            results[name] = np.frombuffer(c.string_at(data, size.value), output.dtype)
            self.call("run_release", run)
        return results

    def explain(self) -> str:
        text, size = c.create_string_buffer(1 << 24), U64()
        self.call("plan_explain", self.plan, U32(0), text, U64(len(text)), c.byref(size))
        return text.value.decode()

    def profile(self) -> dict[str, list[float]]:
        """Returns the microseconds of each launch, under the names of its kernels."""
        run, count, times = U64(), U32(), dict[str, list[float]]()
        self.call("plan_submit", self.plan, submit_desc(flags=MEASURE), c.byref(run))
        self.call("run_wait", run, FOREVER)
        self.call("run_get_launch_count", run, c.byref(count))
        for launch in range(count.value):
            timing = Timing(struct_size=c.sizeof(Timing))
            self.call("run_get_launch_timing", run, U32(launch), c.byref(timing))
            names = {self.frame.steps[n].get("dispatch", "transfer") for n in timing.steps[: timing.step_count]}
            times.setdefault("+".join(sorted(names)), []).append(timing.gpu_ns / 1000)
        self.call("run_release", run)
        return times

    def close(self) -> None:
        for kind, handle in self.made:
            self.call(f"{kind}_release", handle)
