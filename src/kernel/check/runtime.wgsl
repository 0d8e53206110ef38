// The functions that a checked kernel calls. The words in capitals are replaced before this is parsed.

// What differs between the dispatches of a kernel.
struct Step {
    number: u32,
    // Its kernel's first site, among all those of the frame.
    first_site: u32,
    // The log has faults up to here, and then prints.
    first_print: u32,
    // The shadow starts with a block for each of the first workgroups.
    blocks: u32,
    block_words: u32,
    site_bits: u32,
    // Where the shadow of each buffer starts, or NONE.
    bases: array<u32, BASE_COUNT>,
}

@group(GROUP) @binding(0) var<storage> step: Step;
// How much of the log the faults and the prints have taken, and then how often each site has reported.
@group(GROUP) @binding(1) var<storage, read_write> counts: array<atomic<u32>>;
@group(GROUP) @binding(2) var<storage, read_write> entries: array<vec4u>;
@group(GROUP) @binding(3) var<storage, read_write> shadow: array<atomic<u32>>;

// Who makes an access, and when. A key is a workgroup, a count of barriers, a local index and a site, from its high bits
// to its low ones. Workgroup memory has a shadow for each workgroup, so its keys leave that out.
struct Clock {
    // With no barriers and no site.
    key: u32,
    group_mask: u32,
    barriers: u32,
    // Whether the workgroup's number fits in the key.
    is_on: bool,
}

// What is known of an access when the kernel is made.
struct Kind {
    writes: bool,
    // Whether its variable is ever read, and whether it can race between workgroups.
    is_read: bool,
    across_workgroups: bool,
    // Two atomic ones that count as writes suit each other.
    is_atomic: bool,
}

var<private> invocation: vec3u;
var<private> grid: vec3u;
var<private> block: u32;
var<private> buffer_clock: Clock;
var<private> workgroup_clock: Clock;

fn begin(id: vec3u) { invocation = id; }

fn begin_races(group: vec3u, groups: vec3u, local: u32) {
    let number = (group.z * groups.y + group.y) * groups.x + group.x;
    let needed = 32u - countLeadingZeros((groups.x * groups.y * groups.z - 1u) | 1u);
    let shift = max(32u - needed, step.site_bits + LOCAL_BITS);
    grid = groups;
    block = select(NONE, number * step.block_words, number < step.blocks);
    buffer_clock = Clock((number << shift) | (local << step.site_bits), NONE << shift, 0u, number <= (NONE >> shift));
    workgroup_clock = Clock(local << step.site_bits, 0u, 0u, true);
}

fn step_number() -> u32 { return step.number; }
fn workgroups() -> vec3u { return grid; }
fn put(at: u32, words: vec4u) { entries[at] = words; }

// These two give the place of a new entry of so many elements, whose first they write, or NONE.
fn open_fault(site: u32, length: u32) -> u32 {
    var at = NONE;
    if atomicAdd(&counts[2u + step.first_site + site], 1u) == 0u {
        at = atomicAdd(&counts[0], length);
        at = select(NONE, at, at + length <= step.first_print);
        entries[at] = vec4(invocation, step.first_site + site);
    }
    return at;
}

fn open_print(site: u32, length: u32) -> u32 {
    var at = NONE;
    atomicAdd(&counts[2u + step.first_site + site], 1u);
    if step.first_print + atomicLoad(&counts[1]) < arrayLength(&entries) {
        at = step.first_print + atomicAdd(&counts[1], length);
        entries[at] = vec4(invocation, step.first_site + site);
    }
    return at;
}

// Whether nothing orders an earlier access and one with this key.
fn is_unordered(earlier: u32, key: u32, clock: Clock, across_workgroups: bool) -> bool {
    let low = step.site_bits + LOCAL_BITS;
    let same_interval = (clock.barriers <= (~clock.group_mask >> low)) & ((earlier >> low) >= (key >> low));
    let within = WITHIN_WORKGROUPS & same_interval & (((earlier ^ key) >> step.site_bits) != 0u);
    return (earlier != 0u) & select(within, across_workgroups, ((earlier ^ key) & clock.group_mask) != 0u);
}

// Notes an access to the cell at `at`. Gives the key of one that it races with or 0, and 1 if that one counts as a write.
//
// A cell has the key of its last write. If the kernel reads the variable, it also has the greatest key of any read, and
// the greatest with the workgroup and the local index inverted. A write that races with any read does with one of those.
fn touch(at: u32, site: u32, clock: Clock, kind: Kind) -> vec2u {
    let low = step.site_bits + LOCAL_BITS;
    let key = clock.key | (min(clock.barriers, ~clock.group_mask >> low) << low) | site;
    let inverted = clock.group_mask | (((1u << LOCAL_BITS) - 1u) << step.site_bits);
    var found: vec2u;
    var written: u32;
    if kind.writes {
        written = select(atomicExchange(&shadow[at], key), 0u, kind.is_atomic);
        if kind.is_read {
            let high = atomicLoad(&shadow[at + 1u]);
            let least = atomicLoad(&shadow[at + 2u]);
            let other = select(0u, least ^ inverted, least != 0u);
            found.x = select(found.x, high, is_unordered(high, key, clock, kind.across_workgroups));
            found.x = select(found.x, other, is_unordered(other, key, clock, kind.across_workgroups));
        }
    } else {
        atomicMax(&shadow[at + 1u], key);
        atomicMax(&shadow[at + 2u], key ^ inverted);
        written = atomicLoad(&shadow[at]);
    }
    return select(found, vec2(written, 1u), is_unordered(written, key, clock, kind.across_workgroups));
}

// The same for several cells.
fn touch_all(at: u32, site: u32, clock: Clock, kind: Kind, cells: u32) -> vec2u {
    var found: vec2u;
    for (var cell = 0u; cell < cells; cell++) {
        let own = touch(at + cell * select(1u, 3u, kind.is_read), site, clock, kind);
        found = select(found, own, own.x != 0u);
    }
    return found;
}

fn kind_of(writes: bool, is_read: bool, across: bool, is_atomic: bool) -> Kind { return Kind(writes, is_read, across, is_atomic); }
fn clock_of_buffers() -> Clock { return buffer_clock; }
fn clock_of_workgroup() -> Clock { return workgroup_clock; }
fn base_of_buffer(number: u32) -> u32 { return select(NONE, step.bases[number], buffer_clock.is_on); }
fn base_in_block(offset: u32) -> u32 { return select(NONE, block + offset, block != NONE); }

fn pass_barrier(buffers: u32, workgroup: u32) {
    buffer_clock.barriers += buffers;
    workgroup_clock.barriers += workgroup;
}

// Counts an arrival at a barrier, and gives the number of those that came in earlier rounds.
fn arrive(offset: u32) -> u32 { return atomicAdd(&shadow[base_in_block(offset)], 1u) / INVOCATIONS * INVOCATIONS; }

// After the barrier: how many have come in this round. Fast invocations may have added to that in the next.
fn arrivals(offset: u32, earlier: u32) -> u32 {
    return select(INVOCATIONS, atomicLoad(&shadow[base_in_block(offset)]) - earlier, block != NONE);
}
