// New bytes for one aligned 64-byte line of the destination. No two records name the same line.
struct Line {
    // Bit n says that byte n is to be replaced.
    mask: array<u32, 2>,
    index: u32,
    // Records for another destination than the first one's are passed over.
    destination: u32,
    words: array<u32, 16>,
}

@group(0) @binding(0) var<storage, read> lines: array<Line>;
@group(0) @binding(1) var<storage, read_write> destination: array<u32>;

@compute @workgroup_size(128)
fn sinter_scatter(@builtin(global_invocation_id) id: vec3u) {
    let line = &lines[id.x / 16u];
    let word = id.x % 16u;
    let bytes = extractBits((*line).mask[word / 8u], word % 8u * 4u, 4u);
    let at = (*line).index * 16u + word;
    if (*line).destination != lines[0].destination {
        return;
    } else if bytes == 15u {
        destination[at] = (*line).words[word];
    } else if bytes != 0u {
        // Spreads four bits to four bytes.
        let bits = ((bytes * 0x204081u) & 0x1010101u) * 255u;
        destination[at] = (destination[at] & ~bits) | ((*line).words[word] & bits);
    }
}
