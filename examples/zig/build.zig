//! zig build run --search-prefix FOLDER, where FOLDER is an installed sinter.
const std = @import("std");

pub fn build(b: *std.Build) void {
    const module = b.createModule(.{
        .root_source_file = b.path("main.zig"),
        .target = b.standardTargetOptions(.{}),
        .optimize = b.standardOptimizeOption(.{}),
        .link_libc = true,
    });
    module.linkSystemLibrary("sinter", .{ .use_pkg_config = .no });

    const program = b.addExecutable(.{ .name = "square", .root_module = module });
    b.installArtifact(program);
    b.step("run", "Run the example").dependOn(&b.addRunArtifact(program).step);
}
