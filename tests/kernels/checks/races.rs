//! Random accesses, of which the host knows every pair that races.

use super::*;

const GROUPS: [u32; 3] = [2, 1, 2];
const SIZE: [u32; 3] = [3, 2, 1];
const INVOCATIONS: u32 = 24;
const PHASES: u32 = 3;
const ELEMENTS: u32 = 12;

/// In each phase an invocation makes the access that `script` has for it. Only the second barrier orders buffers.
const SCRIPTED: &str = "
    struct Pair { a: u32, b: u32 }
    @group(0) @binding(0) var<storage> script: array<vec2u>;
    @group(0) @binding(1) var<storage, read_write> pairs: array<Pair>;
    @group(0) @binding(2) var<storage, read_write> sums: array<u32>;
    var<workgroup> near: array<u32, 12>;
    @compute @workgroup_size(3, 2) fn main(@builtin(global_invocation_id) id: vec3u) {
        let own = id.x + 6u * (id.y + 2u * id.z);
        var sum = 0u;
        for (var phase = 0u; phase < 3u; phase++) {
            let step = script[phase * 24u + own];
            switch step.x {
                case 1u { sum += pairs[step.y].a; }
                case 2u { pairs[step.y].b = own; }
                case 3u { let whole = pairs[step.y]; sum += whole.a + whole.b; }
                case 4u { pairs[step.y] = Pair(own, own); }
                case 5u { sum += near[step.y]; }
                case 6u { near[step.y] = own; }
                default {}
            }
            workgroupBarrier();
            if phase == 1u { storageBarrier(); }
        }
        sums[own] = sum;
    }";

#[derive(Clone, Copy)]
struct Access {
    invocation: u32,
    phase: u32,
    case: u32,
    element: u32,
}

impl Access {
    fn id(self) -> [u32; 3] {
        [self.invocation % 6, self.invocation / 6 % 2, self.invocation / 12]
    }

    fn line(self) -> u32 {
        line_with(SCRIPTED, &format!("case {}u", self.case))
    }

    fn writes(self) -> bool {
        matches!(self.case, 2 | 4 | 6)
    }

    fn races_with(self, other: Self) -> bool {
        // The members of a pair, and the workgroup's own element, as bits.
        let touched = |it: Self| [0, 1, 2, 3, 3, 4, 4][it.case as usize];
        let group = |it: Self| [0, 1, 2].map(|axis| it.id()[axis] / SIZE[axis]);
        let is_unordered = match (self.case >= 5, group(self) == group(other)) {
            (true, same_group) => same_group && self.phase == other.phase,
            (false, same_group) => !same_group || (self.phase < 2) == (other.phase < 2),
        };
        let overlap = self.element == other.element && touched(self) & touched(other) != 0;
        self.invocation != other.invocation && overlap && is_unordered && (self.writes() || other.writes())
    }

    /// Whether a report is of this access, and of a race with the other.
    fn is_reported_with(self, other: Self, report: &Report) -> bool {
        let who = |it: Self| {
            let [x, y, z] = it.id();
            format!("invocation ({x}, {y}, {z}) {}", if it.writes() { "writes" } else { "reads" })
        };
        let texts = [
            format!("data race: {} `{}[{}]", who(self), if self.case >= 5 { "near" } else { "pairs" }, self.element),
            format!("which {} at test.wgsl:{},", who(other), other.line()),
        ];
        report.line == self.line() && texts.iter().all(|text| report.message.contains(text))
    }
}

#[test]
fn a_variable_is_reported_exactly_if_it_has_a_race_and_each_report_is_of_one() {
    let (script, graph) = (zeros(&CHECKED, (2 * PHASES * INVOCATIONS) as usize), CHECKED.graph(""));
    let bindings = [
        Binding::range("script", script.whole()),
        Binding::range("pairs", zeros(&CHECKED, 2 * ELEMENTS as usize).whole()),
        Binding::range("sums", zeros(&CHECKED, INVOCATIONS as usize).whole()),
    ];
    // The second dispatch must not see the accesses of the first, and its grid is known only on the device.
    let (kernel, counts) = (kernel(&CHECKED, SCRIPTED), buffer(&CHECKED, &GROUPS));
    graph.run(&kernel, GROUPS, &bindings).unwrap();
    let indirect =
        sinter::Dispatch { label: Some("again"), indirect: Some(counts.whole()), ..direct(&kernel, [0; 3], &bindings) };
    graph.dispatch(&indirect).unwrap();
    let (plan, mut clean) = (graph.plan(DEFAULT).unwrap(), 0);
    for seed in 0..150 {
        let (mut random, mut accesses) = (fastrand::Rng::with_seed(seed), Vec::<Access>::new());
        // As many accesses as fit without a race, and then up to two that may have one.
        for attempt in 0..60 + seed % 3 {
            let (invocation, phase) = (random.u32(..INVOCATIONS), random.u32(..PHASES));
            let new = Access { invocation, phase, case: random.u32(1..=6), element: random.u32(..ELEMENTS) };
            let is_free = accesses.iter().all(|it| (it.invocation, it.phase) != (invocation, phase));
            accesses
                .extend((is_free && (attempt >= 60 || !accesses.iter().any(|it| it.races_with(new)))).then_some(new));
        }
        let mut words = vec![[0u32; 2]; (PHASES * INVOCATIONS) as usize];
        accesses.iter().for_each(|it| words[(it.phase * INVOCATIONS + it.invocation) as usize] = [it.case, it.element]);
        script.write(0, bytemuck::cast_slice(&words)).unwrap();
        let found = reports(&plan.submit(&[]).unwrap());

        let pairs = accesses.iter().flat_map(|&a| accesses.iter().map(move |&b| (a, b)));
        let races = Vec::from_iter(pairs.filter(|(a, b)| a.races_with(*b)));
        for report in &found {
            assert!(races.iter().any(|(a, b)| a.is_reported_with(*b, report)), "seed {seed}: {}", report.message);
        }
        for (step, (access, _)) in races.iter().flat_map(|race| [(0, race), (1, race)]) {
            let variable = if access.case >= 5 { "near" } else { "pairs" };
            assert!(found.iter().any(|it| (it.step, &*it.variable) == (step, variable)), "seed {seed}: {found:#?}");
        }
        clean += u32::from(races.is_empty());
    }
    assert!((60..130).contains(&clean), "{clean} cases had no race");
}

#[test]
fn workgroup_atomics_need_barriers_between_clearing_updating_and_reading_out() {
    let source = "
        @group(0) @binding(0) var<storage, read_write> dst: array<u32>;
        @group(0) @binding(1) var<uniform> skipped: u32;
        var<workgroup> bins: array<atomic<u32>, 4>;
        @compute @workgroup_size(16) fn main(@builtin(local_invocation_index) i: u32) {
            atomicStore(&bins[i % 4u], 0u); // clear
            if skipped != 1u { workgroupBarrier(); }
            if atomicLoad(&bins[i / 4u]) < 100u {
                atomicAdd(&bins[i / 4u], 1u); // update
            }
            if skipped != 2u { workgroupBarrier(); }
            dst[i] = atomicLoad(&bins[i % 4u]); // read out
        }";
    let (kernel, dst) = (kernel(&CHECKED, source), zeros(&CHECKED, 16));
    let run = |skipped: u32| {
        reports_of(
            &kernel,
            [1; 3],
            &[Binding::range("dst", dst.whole()), Binding::inline("skipped", &skipped.to_le_bytes())],
        )
    };
    assert!(run(0).is_empty());
    for (skipped, mark) in [(1, "// clear"), (2, "// read out")] {
        let found = run(skipped);
        let [one, other] = [mark, "// update"].map(|mark| format!("test.wgsl:{}", line_with(source, mark)));
        let is_it = |it: &Report| [&one, &other, "race between atomics"].iter().all(|text| it.message.contains(text));
        assert!(!found.is_empty() && found.iter().all(is_it), "{found:#?}");
    }
}
