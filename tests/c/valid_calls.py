"""A valid call of every export, for refusals.py to spoil. That test fails until a new export has a line here.

A key is a function's name, with more words after it if there are several calls of it.
A parameter that is left out is the world's handle of its type, a place for an output, an empty descriptor, or zero.
`accepts` names what may have any value, as "desc.size", or one value that is refused elsewhere, as "desc.name=NULL".
"""

import ctypes
import functools
import struct
from dataclasses import dataclass, replace
from typing import Any

from foreign import Call, Library, pointee
from vulkan_device import BUFFER_SIZE, BUFFER_USAGE, GENERAL, IMAGE_SIZE, IMAGE_USAGE, RGBA8, VulkanDevice

# Fields and parameters of these names take any value, wherever they are.
ANY_VALUE = {"label", "timeout_ns"}
# These calls are not valid on every device, or need a Vulkan program. Where one is refused as UNSUPPORTED or
# for an ARGUMENT, its spoilt versions may fail with the same status.
OPTIONAL = {
    "sinter_kernel_create_cuda",
    "sinter_buffer_get_cuda_pointer",
    "sinter_buffer_export",
    "sinter_semaphore_import",
    "sinter_run_cancel",
}

WGSL = b"""
    override factor = 1u;
    @group(0) @binding(0) var<storage, read_write> x: array<u32>;
    @compute @workgroup_size(16) fn main(@builtin(global_invocation_id) id: vec3u) { x[id.x] += id.x * factor; }"""
IMAGE_WGSL = b"""
    @group(0) @binding(1) var t: texture_2d<f32>;
    @group(0) @binding(0) var<storage, read_write> x: f32;
    @compute @workgroup_size(1) fn main() { x = textureLoad(t, vec2(0), 0).x; }"""
IMAGE = {"format": RGBA8, "size": [*IMAGE_SIZE, 1]}
ROOM = 1 << 14
RANGE, AN_IMAGE, BYTES = 1, 2, 3
CAPTURE = b"frame.sinter"


@dataclass
class Valid:
    arguments: dict[str, Any]
    accepts: set[str]
    first: str = ""
    """A function to call before each attempt."""
    is_made: bool = True
    """False if only the spoilt versions are tried, because the call would start work on a stream of the host's."""
    trusted: str = ""
    """A field that is not spoilt, because only the caller can know whether it is right."""


def valid(accepts: str = "", /, **arguments: Any) -> Valid:
    return Valid(arguments, set(accepts.split()))


def span(buffer: int, offset: int = 0, size: int = 64) -> dict[str, int]:
    return {"buffer": buffer, "offset": offset, "size": size}


class World:
    """A live handle of each type, all of one pool. The run has finished, and was measured."""

    def __init__(self, library: Library, pool: int) -> None:
        self.library, self.handles = library, {"sinter_pool": pool}
        self.made: list[tuple[str, int]] = []
        self.buffer = self.make("sinter_buffer_create", desc={"size": 128})
        self.images = [self.make("sinter_image_create", desc=IMAGE) for _ in range(2)]
        self.make("sinter_sampler_create")
        self.parameter = self.make(
            "sinter_parameter_create", desc={"kind": RANGE, "value": {"range": span(self.buffer)}}
        )
        self.kernel = self.make("sinter_kernel_create", desc={"wgsl": WGSL})
        self.dispatch = {"kernel": self.kernel, "groups": [1, 1, 1], "binding_count": 1}
        self.dispatch["bindings"] = [{"name": b"x", "range": span(self.buffer)}]
        self.body = self.make("sinter_graph_create")
        self.call("sinter_graph_dispatch", desc=self.dispatch)
        self.make("sinter_graph_create")
        self.call("sinter_graph_dispatch", desc=self.dispatch)
        self.call("sinter_graph_read", **{"from": span(self.buffer, 0, 128)})
        self.make("sinter_plan_create")
        self.make("sinter_plan_submit", desc={"flags": int(library.header.constants["SINTER_SUBMIT_MEASURE"])})
        self.call("sinter_run_wait", timeout_ns=-1)
        self.make("sinter_closure_create", desc={"tags": [7], "item_count": 1})

    def add_capture(self) -> None:
        """Few calls need one, and it takes long to make."""
        self.call("sinter_plan_capture", path=CAPTURE, timeout_ns=-1)
        self.make("sinter_capture_open", desc={"path": CAPTURE})

    def complete(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Adds the parameters that are left out."""
        defaults: dict[str, Any] = {}
        for parameter in self.library.header.functions[name].parameters:
            element = pointee(parameter.type)
            if parameter.type == "sinter_capture" and parameter.type not in self.handles:
                self.add_capture()
            if element is None:
                zero = {} if parameter.type == "sinter_pitch" else 0
                defaults[parameter.name] = self.handles.get(parameter.type, zero)
            else:
                defaults[parameter.name] = {} if self.library.header.is_sized(element) else b"\xa5" * ROOM
        return defaults | arguments

    def call(self, name: str, **arguments: Any) -> Call:
        call = Call(self.library, name, self.complete(name, arguments))
        assert call() == 0, self.library.last_error()
        self.made += call.handles()
        return call

    def make(self, name: str, **arguments: Any) -> int:
        self.call(name, **arguments)
        kind, handle = self.made[-1]
        self.handles[kind] = handle
        return handle

    def flagged_buffer(self, flag: str) -> int:
        """The plain buffer, where the device refuses the flag."""
        desc = {"size": 4, "flags": int(self.library.header.constants[flag])}
        call = Call(self.library, "sinter_buffer_create", self.complete("sinter_buffer_create", {"desc": desc}))
        if call():
            return self.buffer
        self.made += call.handles()
        return self.made[-1][1]

    def is_untouched(self) -> bool:
        """Plans the graph again and runs it. That is the buffer's second run."""
        self.make("sinter_plan_create")
        self.make("sinter_plan_submit")
        self.call("sinter_run_wait", timeout_ns=-1)
        words = struct.unpack("32I", ctypes.string_at(self.call("sinter_run_result").output("data", "void *"), 128))
        steps = self.call("sinter_plan_get_stats").output("out", "sinter_plan_stats").steps
        return steps == 2 and words == (*range(0, 32, 2), *[0] * 16)

    def release(self) -> None:
        for kind, handle in self.made:
            self.library.loaded[f"{kind}_release"](ctypes.c_uint64(handle))


@functools.cache
def printing_run(library: Library) -> int:
    """A finished run that has one report. All worlds share it, and it is never released."""

    def make(name: str, **arguments: Any) -> int:
        call = Call(library, name, arguments | {"out": [0]})
        assert call() == 0, library.last_error()
        return call.handles()[0][1]

    pool = make("sinter_pool_create", desc={"flags": int(library.header.constants["SINTER_POOL_PRINT"])})
    wgsl = b'@compute @workgroup_size(1) fn main() {\n// #printf("here")\n}'
    kernel = make("sinter_kernel_create", pool=pool, desc={"wgsl": wgsl})
    graph = make("sinter_graph_create", pool=pool, desc=None)
    assert (
        Call(library, "sinter_graph_dispatch", {"graph": graph, "desc": {"kernel": kernel, "groups": [1, 1, 1]}})() == 0
    )
    run = make("sinter_plan_submit", plan=make("sinter_plan_create", graph=graph, desc=None), desc=None)
    assert Call(library, "sinter_run_wait", {"run": run, "timeout_ns": -1})() == 0
    return run


def calls(w: World) -> dict[str, Valid]:
    low, high, word = span(w.buffer), span(w.buffer, 64), span(w.buffer, 64, 4)
    writes = [{"buffer": w.buffer, "offset": offset, "data": b"word", "size": 4} for offset in (0, 4)]
    kernel = {"wgsl": WGSL, "entry_point": b"main", "constants": [{"name": b"factor", "value": 2}], "constant_count": 1}
    cuda: dict[str, Any] = {"source": b"__global__ void nothing(int k) {}", "entry_point": b"nothing"}
    cuda |= {"block": [1, 1, 1], "options": [b"-DA"], "option_count": 1}
    cuda |= {"arguments": [{"name": b"k", "size": 4}], "argument_count": 1}
    partition = {"devices": [{"id": 1}], "device_count": 1, "items": [{"id": 1, "cost": 2}], "item_count": 1}
    pressure = {"cost_ns": [1.0], "count": 1, "frontier_density": [1.0], "readback_bytes": [4]}
    closure = {"tags": [7, 8], "item_count": 2, "edges": [{"from": 0, "to": 1}], "edge_count": 1}
    to, source = ({"image": image} for image in w.images)
    texels, colour = {"to": to, "data": bytes(64), "size": 64}, {"to": to, "value": bytes(16)}
    image_kernel = w.call("sinter_kernel_create", desc={"wgsl": IMAGE_WGSL}).handles()[0][1]
    with_image = w.dispatch | {"kernel": image_kernel, "image_count": 1}
    with_image["images"] = [{"name": b"t", "binding": 1, "view": source}]
    of_image = w.call("sinter_parameter_create", desc={"kind": AN_IMAGE, "value": to}).handles()[0][1]
    other_kinds = "desc.value.image desc.value.counts"
    arguments = {"arguments": [{"parameter": w.parameter, "value": {"range": high}}], "argument_count": 1}
    passed_over = " ".join(f"desc.arguments.value.{field}" for field in ("image", "size", "counts"))
    by_slot = "desc.bindings.name=NULL desc.bindings.group desc.bindings.binding"
    unused = f"{by_slot} {by_slot.replace('bindings', 'images')} desc.images.texel_format"
    return {
        "sinter_version": valid("major minor patch"),
        "sinter_device_count": valid(),
        "sinter_device_get_info": valid(),
        "sinter_backend_check": valid(backend=2),
        "sinter_pool_create": valid("desc desc.memory_budget desc.staging_budget desc.cache_limit"),
        "sinter_pool_get_device_count": valid(),
        "sinter_pool_get_device_info": valid(),
        "sinter_pool_get_memory_stats": valid(),
        "sinter_pool_set_memory_budget": valid("bytes"),
        "sinter_pool_read": valid(ranges=[low, high], count=2),
        "sinter_pool_begin_trace": valid(),
        "sinter_pool_end_trace": replace(valid(path=b"trace.json", timeout_ns=-1), first="sinter_pool_begin_trace"),
        "sinter_pool_release": valid("pool=null"),
        "sinter_buffer_create": valid("desc.data", desc={"size": 4, "data": b"word"}),
        "sinter_buffer_write": valid(data=b"word", size=4),
        "sinter_buffer_resize": valid(size=128),
        "sinter_buffer_read": valid(**{"from": low}),
        "sinter_buffer_get_cuda_pointer": valid(buffer=w.flagged_buffer("SINTER_BUFFER_CUDA_POINTER")),
        "sinter_buffer_export": valid(buffer=w.flagged_buffer("SINTER_BUFFER_EXPORTED")),
        "sinter_semaphore_import": valid(desc={"fd": -1}),
        "sinter_semaphore_release": valid(),
        "sinter_buffer_release": valid("buffer=null"),
        "sinter_image_create": valid(desc=IMAGE),
        "sinter_image_write": valid("pitch.rows", **texels),
        "sinter_image_read": valid("pitch.rows", **{"from": source}),
        "sinter_image_clear": valid("value", **colour),
        "sinter_image_release": valid("image=null"),
        "sinter_sampler_create": valid("desc desc.min_lod=inf desc.max_lod=inf"),
        "sinter_sampler_release": valid("sampler=null"),
        "sinter_parameter_create": valid(
            f"{other_kinds} desc.value.size", desc={"kind": RANGE, "value": {"range": low}}
        ),
        "sinter_parameter_create of bytes": valid(
            f"{other_kinds} desc.value.range.buffer", desc={"kind": BYTES, "value": {"data": b"word", "size": 4}}
        ),
        "sinter_parameter_get_buffer": valid(),
        "sinter_parameter_get_image": valid(parameter=of_image),
        "sinter_parameter_release": valid("parameter=null"),
        "sinter_kernel_get_images": valid(kernel=image_kernel, capacity=16),
        "sinter_kernel_create": valid("desc.entry_point=NULL", desc=kernel),
        "sinter_kernel_create_cuda": valid("desc.arguments.name=NULL", desc=cuda),
        "sinter_kernel_get_info": valid(),
        "sinter_kernel_get_binding": valid(),
        "sinter_kernel_release": valid("kernel=null"),
        "sinter_graph_create": valid("desc"),
        "sinter_graph_dispatch": valid(by_slot, desc=w.dispatch),
        "sinter_graph_copy": valid(**{"to": high, "from": low}),
        "sinter_graph_dispatch with an image": valid(unused, desc=with_image),
        "sinter_graph_copy_image": valid(**{"to": to, "from": source}),
        "sinter_graph_copy_to_image": valid("pitch.rows", **{"to": to, "from": low}),
        "sinter_graph_copy_from_image": valid("pitch.rows", **{"to": high, "from": source}),
        "sinter_graph_write_image": valid("pitch.rows", **texels),
        "sinter_graph_read_image": valid("pitch.rows", **{"from": source}),
        "sinter_graph_clear_image": valid("value", **colour),
        "sinter_graph_fill": valid("word", to=high, word=1),
        "sinter_graph_read": valid(**{"from": low}),
        "sinter_graph_read_counted": valid("desc.element_size", desc={"element_size": 4, "from": low, "count": word}),
        "sinter_graph_repeat": valid("desc.max_count", desc={"max_count": 2, "body": w.body, "condition": word}),
        "sinter_graph_release": valid("graph=null"),
        "sinter_plan_create": valid("desc"),
        "sinter_plan_get_stats": valid(),
        "sinter_plan_submit": valid("desc out", desc={"writes": writes, "write_count": 2}),
        **{
            f"sinter_plan_submit {order} a stream": replace(
                valid("desc out", desc={order: [{"device": 0}], f"{order}_count": 1}), is_made=False
            )
            for order in ("after", "before")
        },
        "sinter_plan_submit with arguments": valid(f"desc out {passed_over}", desc=arguments),
        "sinter_plan_wait": valid(),
        "sinter_plan_replace_kernel": valid(**{"from": w.kernel, "to": w.kernel}),
        "sinter_plan_tune": valid("stats", timeout_ns=-1),
        "sinter_plan_get_launch": valid("device", capacity=16),
        "sinter_plan_get_launch_lineage": valid(capacity=16),
        "sinter_plan_get_slot_lineage": valid(capacity=16),
        "sinter_plan_get_range_lineage": valid(range=low, capacity=16),
        "sinter_plan_get_image_lineage": valid(view=source, capacity=16),
        "sinter_plan_explain": valid(capacity=ROOM),
        "sinter_plan_get_launch_code": valid("language", capacity=ROOM * 8, code=bytes(ROOM * 8)),
        "sinter_plan_capture": valid(path=CAPTURE, timeout_ns=-1),
        "sinter_capture_open": valid("desc.limit", desc={"path": CAPTURE}),
        "sinter_capture_get_info": valid(),
        "sinter_capture_get_graph": valid(),
        "sinter_capture_restore": valid(timeout_ns=-1),
        "sinter_capture_checksum": valid(timeout_ns=-1),
        "sinter_capture_release": valid("capture=null"),
        "sinter_plan_release": valid("plan=null"),
        "sinter_run_wait": valid(),
        "sinter_run_cancel": valid(),
        "sinter_run_result": valid("size"),
        "sinter_run_get_launch_count": valid(),
        "sinter_run_get_launch_timing": valid(),
        "sinter_run_get_step_timing": valid(),
        "sinter_run_get_report_count": valid(),
        "sinter_run_get_report": valid(run=printing_run(w.library)),
        "sinter_run_release": valid("run=null"),
        "sinter_partition": valid("stats desc.devices.id desc.items.id desc.items.cost", desc=partition),
        "sinter_fusion_pressure": valid("desc.frontier_density=NULL desc.readback_bytes", desc=pressure),
        "sinter_coalesce": valid(
            "desc.max_gap desc.requests.handle", desc={"requests": [{"offset": 8, "size": 8}], "request_count": 1}
        ),
        "sinter_closure_create": valid("desc.pool=null", desc=closure | {"pool": w.handles["sinter_pool"]}),
        "sinter_closure_get": valid(capacity=16),
        "sinter_closure_release": valid("closure=null"),
    }


def vulkan_calls(w: World, own: VulkanDevice) -> dict[str, Valid]:
    """The world's pool is on that device."""
    writes = [{"buffer": w.buffer, "offset": offset, "data": b"word", "size": 4} for offset in (0, 4)]
    record = {"command_buffer": own.commands, "writes": writes, "write_count": 2}
    buffer = {"device": own.device, "buffer": own.buffer, "buffer_size": BUFFER_SIZE, "usage": BUFFER_USAGE}
    buffer |= {"offset": 256, "size": 64}
    semaphore = {"device": own.device, "semaphore": own.semaphore}
    image = {"device": own.device, "image": own.image, "usage": IMAGE_USAGE, "layout_after": GENERAL}
    unused_pool = w.call("sinter_vulkan_pool_create", desc=own.desc()).handles()[0][1]
    optional = "desc.queue desc.queue_user options options.memory_budget options.staging_budget options.cache_limit"
    return {
        "sinter_vulkan_query": valid("desc.api_version desc.queue_family", desc=own.card_desc(), features=None),
        "sinter_vulkan_pool_create": replace(valid(optional, desc=own.desc()), trusted="desc.api_version"),
        "sinter_vulkan_pool_close": valid(pool=unused_pool),
        "sinter_vulkan_buffer_wrap": replace(
            valid("desc.usage desc.size desc.owner_family", desc=buffer), trusted="desc.buffer"
        ),
        "sinter_vulkan_image_wrap": replace(valid("vulkan.usage", desc=IMAGE, vulkan=image), trusted="vulkan.image"),
        "sinter_vulkan_buffer_get": valid(buffer=w.flagged_buffer("SINTER_BUFFER_VULKAN")),
        "sinter_vulkan_semaphore_wrap": replace(valid(desc=semaphore), trusted="desc.semaphore"),
        "sinter_vulkan_record": valid("out desc.value", desc=record),
        "sinter_vulkan_finished": valid("value"),
    }
