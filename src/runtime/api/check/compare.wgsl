// Compares what the fused and the unfused trial have left in their copies of a buffer.

struct Found { count: atomic<u32>, inverted_first: atomic<u32>, fused: u32, unfused: u32 }
struct Rule { has_floats: u32, ulps: u32 }

@group(0) @binding(0) var<storage> fused: array<u32>;
@group(0) @binding(1) var<storage> unfused: array<u32>;
@group(0) @binding(2) var<storage, read_write> found: Found;
@group(0) @binding(3) var<storage> rule: Rule;

// `Rule::allows` does the same on the host.
fn is_allowed(a: u32, b: u32) -> bool {
    let low = min(a & 0x7fffffffu, b & 0x7fffffffu);
    let are_close = low >= 0x00800000u && max(a, b) - min(a, b) <= rule.ulps;
    let high = max(a & 0x7fffffffu, b & 0x7fffffffu);
    let is_noise = rule.ulps != 0u && high >= 0x00800000u && high < 0x7f000000u
        && abs(bitcast<f32>(a) - bitcast<f32>(b)) <= 0x1p-20f;
    return a == b || (rule.has_floats != 0u && (are_close || is_noise || low > 0x7f800000u || (a | b) == 0x80000000u));
}

@compute @workgroup_size(256)
fn sinter_compare(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
    for (var i = id.x; i < arrayLength(&fused); i += 256u * groups.x) {
        if !is_allowed(fused[i], unfused[i]) {
            atomicAdd(&found.count, 1u);
            atomicMax(&found.inverted_first, ~i);
        }
    }
}

@compute @workgroup_size(1)
fn sinter_fetch_difference() {
    let first = ~atomicLoad(&found.inverted_first);
    found.fused = fused[first];
    found.unfused = unfused[first];
}
