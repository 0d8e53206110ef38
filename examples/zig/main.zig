//! Squares four numbers on the best device, through sinter.h as it is.
const std = @import("std");
const c = @cImport(@cInclude("sinter.h"));

const wgsl =
    \\@group(0) @binding(0) var<storage, read_write> x: array<f32>;
    \\@compute @workgroup_size(4)
    \\fn main(@builtin(global_invocation_id) id: vec3u) { x[id.x] *= x[id.x]; }
;

fn check(status: c.sinter_status) error{Sinter}!void {
    if (status == c.SINTER_OK) return;
    std.log.err("{s}", .{c.sinter_last_error()});
    return error.Sinter;
}

/// A descriptor with these fields and its struct_size set, and zero in all others.
fn desc(comptime Desc: type, fields: anytype) Desc {
    var result = std.mem.zeroInit(Desc, fields);
    result.struct_size = @sizeOf(Desc);
    return result;
}

pub fn main() !void {
    const input = [_]f32{ 1, 2, 3, 4 };
    var pool: c.sinter_pool = .{};
    try check(c.sinter_pool_create(null, &pool));
    defer _ = c.sinter_pool_release(pool);

    var buffer: c.sinter_buffer = .{};
    const contents = desc(c.sinter_buffer_desc, .{ .size = @sizeOf(@TypeOf(input)), .data = &input });
    try check(c.sinter_buffer_create(pool, &contents, &buffer));
    defer _ = c.sinter_buffer_release(buffer);

    var square: c.sinter_kernel = .{};
    try check(c.sinter_kernel_create(pool, &desc(c.sinter_kernel_desc, .{ .wgsl = wgsl }), &square));
    defer _ = c.sinter_kernel_release(square);

    var graph: c.sinter_graph = .{}; // Record the frame and plan it, once.
    try check(c.sinter_graph_create(pool, null, &graph));
    defer _ = c.sinter_graph_release(graph);
    const x: c.sinter_binding = .{ .name = "x", .range = .{ .buffer = buffer, .size = c.SINTER_WHOLE_SIZE } };
    const dispatch = .{ .kernel = square, .groups = [_]u32{ 1, 1, 1 }, .bindings = &x, .binding_count = 1 };
    try check(c.sinter_graph_dispatch(graph, &desc(c.sinter_dispatch_desc, dispatch)));
    var slot: u32 = 0;
    try check(c.sinter_graph_read(graph, x.range, &slot));
    var plan: c.sinter_plan = .{};
    try check(c.sinter_plan_create(graph, null, &plan));
    defer _ = c.sinter_plan_release(plan);

    var run: c.sinter_run = .{}; // Submit it, every frame.
    try check(c.sinter_plan_submit(plan, null, &run));
    defer _ = c.sinter_run_release(run);
    try check(c.sinter_run_wait(run, c.SINTER_FOREVER));
    var data: ?*const anyopaque = null;
    try check(c.sinter_run_result(run, slot, &data, null));
    const y: *const [input.len]f32 = @ptrCast(@alignCast(data));

    var stdout = std.fs.File.stdout().writerStreaming(&.{});
    try stdout.interface.print("{d} {d} {d} {d}\n", .{ y[0], y[1], y[2], y[3] }); // 1 4 9 16
}
