//! Subgroup operations, in uniform and in divergent code, at whatever subgroup size the device has.

use naga::valid::Capabilities;

use crate::device::{is_lavapipe, run_words};
use crate::number::{F16, F32, F64, I16, I32, I64, U64};
use crate::support::has;

/// Not a multiple of any subgroup size above four, so the last subgroup is partial.
const INVOCATIONS: usize = 76;

/// An invocation's view of an operation: its lane, and the lane and the value `v` of each active invocation.
struct Call<'a> {
    lane: u32,
    active: &'a [(u32, u32)],
}

impl Call<'_> {
    fn values(&self, lanes: impl std::ops::RangeBounds<u32>) -> impl Iterator<Item = u32> {
        self.active.iter().filter(move |(lane, _)| lanes.contains(lane)).map(|&(_, v)| v)
    }

    /// `None` if the lane is not active, which leaves the result open.
    fn at(&self, lane: u32) -> Option<u32> {
        self.values(lane..=lane).next()
    }
}

type Operation = (String, fn(&Call<'_>) -> Option<u32>);

/// The invocations of a subgroup that give one key are active together. Those that give `None` never get there.
type Place = Box<dyn Fn(u32) -> Option<u32>>;

/// Runs `body`, in which `record(n, i, v)` performs all `operations` at `places[n]`.
fn check(enables: &str, operations: &[Operation], body: &str, places: &[Place]) {
    let width = 3 + operations.len() * places.len();
    let store = |(k, (call, _)): (usize, &Operation)| format!("dst[at + {k}u] = {call};\n");
    let code = format!(
        "fn record(place: u32, i: u32, v: u32) {{
            let at = i * {width}u + 3u + place * {}u;
            {}
        }}
        @compute @workgroup_size({INVOCATIONS}) fn main(
            @builtin(local_invocation_index) i: u32,
            @builtin(subgroup_id) subgroup: u32, @builtin(subgroup_invocation_id) lane: u32,
            @builtin(num_subgroups) count: u32, @builtin(subgroup_size) size: u32,
        ) {{
            dst[i * {width}u] = subgroup; dst[i * {width}u + 1u] = lane; dst[i * {width}u + 2u] = count * 256u + size;
            let v = src[i];
            {body}
        }}",
        operations.len(),
        operations.iter().enumerate().map(store).collect::<String>(),
    );
    let mut rng = fastrand::Rng::with_seed(2);
    let values: Vec<_> = (0..INVOCATIONS).map(|_| rng.u32(..)).collect();
    let results = run_words(enables, &code, 1, &values, INVOCATIONS * width);
    let rows: Vec<_> = results.chunks(width).zip(values).collect();

    let lavapipe = is_lavapipe();
    for (i, &(row, v)) in rows.iter().enumerate() {
        let (subgroup, lane, count, size) = (row[0], row[1], row[2] / 256, row[2] % 256);
        assert!(size.is_power_of_two() && lane < size, "the built-ins of invocation {i}: {row:?}");
        // Some versions of lavapipe leave a partial subgroup out of the count.
        let counted = count + u32::from(lavapipe);
        assert!(subgroup < counted && counted * size >= INVOCATIONS as u32, "subgroup {subgroup} of {count}");
        for (n, (place, found)) in places.iter().zip(row[3..].chunks(operations.len())).enumerate() {
            let together = rows.iter().filter(|(other, w)| other[0] == subgroup && place(*w) == place(v));
            let mut active: Vec<_> = together.map(|(other, w)| (other[1], *w)).collect();
            active.sort_unstable();
            for ((call, model), &found) in operations.iter().zip(found) {
                let expected = place(v).map_or(Some(0), |_| model(&Call { lane, active: &active }));
                assert_eq!(found, expected.unwrap_or(found), "`{call}` at place {n}, in lane {lane} of {active:?}");
            }
        }
    }
}

fn sum(values: impl Iterator<Item = u32>) -> Option<u32> {
    Some(values.fold(0, u32::wrapping_add))
}

fn odd_product(values: impl Iterator<Item = u32>) -> Option<u32> {
    Some(values.map(|v| v | 1).fold(1, u32::wrapping_mul))
}

fn ballot(call: &Call<'_>, test: fn(u32) -> bool) -> Option<u32> {
    Some(call.active.iter().filter(|&&(lane, v)| lane < 32 && test(v)).map(|(lane, _)| 1 << lane).sum())
}

/// Everywhere, and then on each side of a branch.
fn check_whole_and_divided(enables: &str, operations: &[Operation]) {
    let body = "record(0u, i, v); if v % 3u == 0u { record(1u, i, v); }";
    check(enables, operations, body, &[Box::new(|_| Some(0)), Box::new(|v| (v % 3 == 0).then_some(0))]);
}

#[test]
fn every_operation() {
    if !has(Capabilities::SUBGROUP) {
        return;
    }
    let operations: [Operation; 24] = [
        ("subgroupAdd(v)".into(), |c| sum(c.values(..))),
        ("subgroupExclusiveAdd(v)".into(), |c| sum(c.values(..c.lane))),
        ("subgroupInclusiveAdd(v)".into(), |c| sum(c.values(..=c.lane))),
        ("subgroupMul(v | 1u)".into(), |c| odd_product(c.values(..))),
        ("subgroupExclusiveMul(v | 1u)".into(), |c| odd_product(c.values(..c.lane))),
        ("subgroupInclusiveMul(v | 1u)".into(), |c| odd_product(c.values(..=c.lane))),
        ("subgroupMin(v)".into(), |c| c.values(..).min()),
        ("u32(subgroupMax(i32(v)))".into(), |c| c.values(..).max_by_key(|&v| v as i32)),
        ("subgroupAnd(~(1u << v))".into(), |c| c.values(..).map(|v| !(1 << (v % 32))).reduce(|a, b| a & b)),
        ("subgroupOr(1u << v)".into(), |c| c.values(..).map(|v| 1 << (v % 32)).reduce(|a, b| a | b)),
        ("subgroupXor(vec2(1u, v)).y".into(), |c| c.values(..).reduce(|a, b| a ^ b)),
        ("u32(subgroupAll(v % 19u != 0u))".into(), |c| Some(c.values(..).all(|v| v % 19 != 0).into())),
        ("u32(subgroupAny(v % 19u == 0u))".into(), |c| Some(c.values(..).any(|v| v % 19 == 0).into())),
        ("subgroupBallot(v % 2u == 0u).x".into(), |c| ballot(c, |v| v % 2 == 0)),
        ("subgroupBroadcastFirst(v)".into(), |c| c.values(..).next()),
        ("subgroupBroadcast(v, 2u)".into(), |c| c.at(2)),
        ("subgroupShuffle(v, v >> 30u)".into(), |c| c.at(c.at(c.lane)? >> 30)),
        ("subgroupShuffleDown(v, 1u)".into(), |c| c.at(c.lane + 1)),
        ("subgroupShuffleUp(v, 2u)".into(), |c| c.at(c.lane.checked_sub(2)?)),
        ("subgroupShuffleXor(v, 3u)".into(), |c| c.at(c.lane ^ 3)),
        ("quadBroadcast(v, 1u)".into(), |c| c.at(c.lane / 4 * 4 + 1)),
        ("quadSwapX(v)".into(), |c| c.at(c.lane ^ 1)),
        ("quadSwapY(v)".into(), |c| c.at(c.lane ^ 2)),
        ("quadSwapDiagonal(v)".into(), |c| c.at(c.lane ^ 3)),
    ];
    check_whole_and_divided("", &operations);
}

#[test]
fn other_types() {
    for ty in [F32, I32, F16, F64, I16, I64, U64] {
        if has(Capabilities::SUBGROUP | ty.features()) {
            let on = |name: &str, rest: &str| format!("u32({name}({}(v % 8u){rest}))", ty.name);
            let operations: [Operation; 4] = [
                (on("subgroupAdd", ""), |c| sum(c.values(..).map(|v| v % 8))),
                (on("subgroupExclusiveAdd", ""), |c| sum(c.values(..c.lane).map(|v| v % 8))),
                (on("subgroupMax", ""), |c| c.values(..).map(|v| v % 8).max()),
                (on("subgroupShuffleXor", ", 1u"), |c| Some(c.at(c.lane ^ 1)? % 8)),
            ];
            check_whole_and_divided(ty.enable(), &operations);
        }
    }
}

#[test]
fn invocations_part_and_meet_again() {
    if !has(Capabilities::SUBGROUP) {
        return;
    }
    let body = "
        if v % 2u == 0u { record(0u, i, v); } else if v % 3u == 0u { record(0u, i, v); } else { record(0u, i, v); }
        record(1u, i, v);
        switch v % 5u {
            case 0u: { record(2u, i, v); }
            case 1u: { if v % 2u == 0u { break; } record(2u, i, v); }
            default: { }
        }
        var k = 0u;
        loop {
            if k == v % 4u { break; }
            switch (v / 4u + k) % 3u { case 0u: { continue; } default: { } }
            record(3u + k, i, v);
            continuing { record(6u + k, i, v); k++; break if k == 2u && v % 7u == 0u; }
        }
        record(9u, i, v);
        for (var j = 0u; j < v % 3u; j++) { if j == 1u && v % 5u != 0u { return; } }
        record(10u, i, v);";
    fn reaches(v: u32, k: u32) -> bool {
        k < v % 4 && !(k == 2 && v.is_multiple_of(7))
    }
    let mut places: Vec<Place> = vec![
        Box::new(|v| Some(if v % 2 == 0 { 0 } else { 1 + u32::from(v % 3 == 0) })),
        Box::new(|_| Some(0)),
        Box::new(|v| (v % 5 == 0 || v % 10 == 1).then_some(v % 5)),
    ];
    places.extend(
        (0..3).map(|k| {
            Box::new(move |v: u32| (reaches(v, k) && !(v / 4 + k).is_multiple_of(3)).then_some(0u32)) as Place
        }),
    );
    places.extend((0..3).map(|k| Box::new(move |v| reaches(v, k).then_some(0u32)) as Place));
    places.push(Box::new(|_| Some(0)));
    places.push(Box::new(|v| (v % 3 != 2 || v % 5 == 0).then_some(0)));
    let operations: [Operation; 2] = [
        ("subgroupBallot(true).x".into(), |c| ballot(c, |_| true)),
        ("subgroupInclusiveAdd(v)".into(), |c| sum(c.values(..=c.lane))),
    ];
    check("", &operations, body, &places);
}

#[test]
fn a_subgroup_barrier_orders_workgroup_memory() {
    if !has(Capabilities::SUBGROUP | Capabilities::SUBGROUP_BARRIER) {
        return;
    }
    let code = "
        var<workgroup> posted: array<u32, 64>;
        @compute @workgroup_size(64) fn main(@builtin(local_invocation_index) i: u32) {
            let other = subgroupShuffleXor(i, 1u);
            posted[i] = src[i];
            subgroupBarrier();
            dst[other] = posted[other];
        }";
    let values: Vec<_> = (100..164).collect();
    assert_eq!(run_words("", code, 1, &values, 64), values);
}

#[test]
fn the_first_active_invocation_is_elected() {
    if !has(Capabilities::SUBGROUP) {
        return;
    }
    let code = "@compute @workgroup_size(4) fn main(@builtin(subgroup_invocation_id) lane: u32) {
        if lane >= src[0] { dst[lane] = 1u + u32(subgroupElect()); }
    }";
    assert_eq!(run_words("enable subgroups;", code, 1, &[1], 4), [0, 2, 1, 1]);
}
