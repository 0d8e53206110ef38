//! Replays built by hand, run on the first device of each back end and compared with a model on the host.

use std::env;
use std::process::{Command, Output};
use std::time::Duration;

use smallvec::smallvec;

use super::*;
use crate::kernel::{Addressing, Program};

/// The heap's size in words. The words from [`SCRATCH`] on are the loops' counters, and are not compared.
const WORDS: usize = 64;
const SCRATCH: usize = 32;
/// The word that every step multiplies its number of rounds by.
const SCALE: u32 = 0;

/// The name of the stand-in driver's cards, and the variable that says what copies between them do.
const SHIM: &str = "CUDA shim";
const SHIM_PEERS: &str = "SINTER_SHIM_PEERS";

/// What the test kernel does, `rounds` times for each unit of [`SCALE`]: `to = to * factor + from + term`.
#[derive(Clone, Copy)]
struct Step {
    to: u32,
    from: u32,
    factor: u32,
    term: u32,
    rounds: u32,
}

/// A node's work, in a form that both a device and the model can be given.
#[derive(Clone)]
enum Item {
    Join,
    Step(Step),
    Loop { body: Items, condition: u32, most: u32 },
}

type Items = Vec<(Item, Vec<u32>)>;
type Words = [u32; SCRATCH];

/// A step whose result shows how often it ran, and in what order with others.
fn mix(to: u32, from: u32) -> Item {
    Item::Step(Step { to, from, factor: 31, term: 7, rounds: 1 })
}

/// Adds `term` to a word, where [`SCALE`] holds one.
fn add(to: u32, term: i32) -> Item {
    Item::Step(Step { to, from: SCALE, factor: 1, term: (term - 1) as u32, rounds: 1 })
}

fn line(items: impl IntoIterator<Item = Item>) -> Items {
    (0u32..).zip(items).map(|(index, item)| (item, index.checked_sub(1).into_iter().collect())).collect()
}

fn model(items: &Items, words: &mut Words) {
    for (item, _) in items {
        match *item {
            Item::Join => {}
            Item::Step(Step { to, from, factor, term, rounds }) => {
                for _ in 0..rounds * words[SCALE as usize] {
                    let product = words[to as usize].wrapping_mul(factor);
                    words[to as usize] = product.wrapping_add(words[from as usize]).wrapping_add(term);
                }
            }
            Item::Loop { ref body, condition, most } => {
                for _ in 0..most {
                    if words[condition as usize] == 0 {
                        break;
                    }
                    model(body, words);
                }
            }
        }
    }
}

fn program(addressing: Addressing) -> Program {
    let place = |index: &str| match addressing {
        Addressing::Flat => format!("words[(u64(params[0].w) << 32u) + u64(params[0].z) + u64(4u * {index})]"),
        Addressing::Windows => format!("words[{index}]"),
    };
    let [to, from, scale] = ["params[1].x", "params[1].y", "params[2].y"].map(place);
    let wgsl = format!(
        "@group(0) @binding(0) var<uniform> params: array<vec4<u32>, 3>;
         @group(0) @binding(1) var<storage, read_write> words: array<u32>;
         @compute @workgroup_size(1) fn main() {{
             for (var left = params[2].x * {scale}; left != 0u; left -= 1u) {{
                 {to} = {to} * params[1].z + {from} + params[1].w;
             }}
         }}"
    );
    Program::of_wgsl("step", &wgsl, 12, vec![0])
}

struct Rig {
    heap: Heap,
    pipeline: Opaque,
    device: Box<dyn Device>,
}

impl Rig {
    fn each() -> impl Iterator<Item = Self> {
        let devices = [Backend::Cuda, Backend::Wgpu].into_iter().filter_map(|backend| {
            let info = &devices_of(backend).inspect_err(|why| crate::skip(why)).ok()?[0];
            Some(open(info, &Settings::default()).unwrap())
        });
        devices.chain(super::wgpu::open_through_hal(&Settings::default())).map(|device| {
            let pipeline = device.compile(&program(device.info().target.addressing)).unwrap();
            Self { heap: device.allocate(4 * WORDS as u64).unwrap(), pipeline, device }
        })
    }

    fn with_loops() -> impl Iterator<Item = Self> {
        Self::each().filter(|rig| {
            let info = rig.device.info();
            if !info.target.has_loops {
                crate::skip(format_args!("{info} has no loops"));
            }
            info.target.has_loops
        })
    }

    fn nodes(&self, items: &Items, next_counter: &mut u32) -> Vec<Node> {
        let address = |word: u32| self.heap.address + 4 * u64::from(word);
        let mut work = |item: &Item| match *item {
            Item::Join => Work::Join,
            Item::Step(Step { to, from, factor, term, rounds }) => {
                let (low, high) = (address(0) as u32, (address(0) >> 32) as u32);
                Work::Launch(Launch {
                    pipeline: self.pipeline.clone(),
                    grid: Grid::Direct([1; 3]),
                    params: smallvec![0, 0, low, high, to, from, factor, term, rounds, SCALE, 0, 0],
                    windows: smallvec![Window::Heap { heap: self.heap.clone(), start: 0 }],
                    writes_output: false,
                    // Long replays are cut into several submissions.
                    duration: 0.02,
                })
            }
            Item::Loop { ref body, condition, most } => {
                let counter = address(*next_counter);
                *next_counter += 1;
                Work::Loop(Loop { body: self.nodes(body, next_counter), condition: address(condition), counter, most })
            }
        };
        items.iter().map(|(item, after)| Node { work: work(item), after: after.clone() }).collect()
    }

    fn prepare(&self, items: &Items, timestamps: Timestamps) -> Opaque {
        self.device.prepare(Replay { nodes: self.nodes(items, &mut (SCRATCH as u32)), timestamps }).unwrap()
    }

    fn submit(&self, replay: &Opaque, words: &Words) -> Ticket {
        let size = size_of::<Words>() as u64;
        self.device.queue().write(&self.heap, 0, bytemuck::cast_slice(words)).unwrap();
        let downloads = &[Download { heap: self.heap.clone(), offset: 0, size, output_offset: 0 }];
        self.device
            .queue()
            .submit(&Submission { replay: Some(replay), downloads, output_size: size, ..Default::default() })
            .unwrap()
    }

    /// Submits one replay once for each starting state, all before the first wait, and returns the timings.
    fn check(&self, items: &Items, timestamps: Timestamps, starts: &[Words]) -> Vec<Timings> {
        let replay = self.prepare(items, timestamps);
        drop(self.submit(&replay, &starts[0]));
        // The first runs as it was prepared, and the others as it has been optimised.
        let submit = |words| (self.submit(&replay, words), self.device.optimise(&replay)).0;
        let tickets: Vec<_> = starts.iter().map(submit).collect();
        drop(replay);
        let finish = |(ticket, mut words): (Ticket, Words)| {
            assert!(ticket.wait(Duration::from_secs(120)).unwrap());
            model(items, &mut words);
            assert_eq!(bytemuck::pod_collect_to_vec::<u8, u32>(ticket.output()), words, "on {}", self.device.info());
            ticket.timings().unwrap()
        };
        tickets.into_iter().zip(starts.iter().copied()).map(finish).collect()
    }
}

/// A state that begins with these words.
fn start(first: &[u32]) -> Words {
    std::array::from_fn(|index| first.get(index).copied().unwrap_or(0))
}

/// Two branches that meet at a join, part again and meet at a launch.
fn diamonds() -> Items {
    vec![
        (mix(10, 11), vec![]),
        (mix(11, 10), vec![0]),
        (mix(12, 10), vec![0]),
        (Item::Join, vec![1, 2]),
        (mix(13, 11), vec![3]),
        (mix(10, 12), vec![3]),
        (mix(13, 10), vec![4, 5]),
        (mix(14, 12), vec![3]),
    ]
}

#[test]
fn untimed_replays_keep_their_dependencies_and_give_no_timings() {
    for rig in Rig::each() {
        assert!(rig.device.info().units > 0);
        for items in [diamonds(), line((0..200).map(|index| mix(1 + index % 7, 1 + index % 5)))] {
            assert!(
                rig.check(&items, Timestamps::None, &[start(&[1]), start(&[2, 5])])
                    .iter()
                    .all(|it| it.spans.is_empty())
            );
        }
    }
}

#[test]
fn a_loop_ends_at_its_condition_or_its_bound() {
    for rig in Rig::with_loops() {
        for most in [1, 2, 5] {
            let mut body = diamonds();
            body.push((add(1, -1), vec![]));
            let repeat = Item::Loop { body, condition: 1, most };
            let starts = [0, 1, 4, 5, 6, 0, 256].map(|turns| start(&[1, turns]));
            rig.check(&line([repeat.clone()]), Timestamps::None, &starts);
            rig.check(&line([mix(11, 1), repeat, mix(15, 13)]), Timestamps::None, &starts);
        }
    }
}

#[test]
fn loops_nest_and_run_side_by_side() {
    for rig in Rig::with_loops() {
        let countdown =
            |word, most| Item::Loop { body: line([mix(word + 10, word), add(word, -1)]), condition: word, most };
        let outer = Item::Loop { body: line([add(1, -1), add(2, 3), countdown(2, 4)]), condition: 1, most: u32::MAX };
        let items =
            vec![(outer, vec![]), (countdown(3, 9), vec![]), (mix(20, 20), vec![]), (mix(12, 13), vec![0, 1, 2])];
        rig.check(&items, Timestamps::None, &[start(&[1, 5, 2, 3]), start(&[1, 0, 2, 20]), start(&[1, 2, 9, 0])]);
    }
}

#[test]
fn overlapped_timestamps_follow_the_dependencies_on_one_clock() {
    for rig in Rig::each() {
        let mut items = diamonds();
        if rig.device.info().target.has_loops {
            items.push((Item::Loop { body: line([add(1, -1)]), condition: 1, most: 9 }, vec![7]));
        }
        let (mut last_end, two) = (0, || rig.check(&items, Timestamps::Overlapped, &[start(&[1, 3]), start(&[2, 5])]));
        // On CUDA, the later two are compared with another event.
        let (early, (), late) = (two(), std::thread::sleep(Duration::from_millis(1050)), two());
        for Timings { origin, spans } in early.into_iter().chain(late) {
            let (mut spans, mut ends) = (spans.into_iter(), Vec::<f64>::new());
            for (item, after) in &items {
                let ready = after.iter().map(|&earlier| ends[earlier as usize]).fold(0.0, f64::max);
                let [start, end] = if matches!(item, Item::Join) { [ready; 2] } else { spans.next().unwrap() };
                assert!(ready <= start && start <= end, "on {}", rig.device.info());
                // The stand-in's clock counts accesses, and every launch makes some.
                assert!(rig.device.info().name != SHIM || matches!(item, Item::Join) || start < end);
                ends.push(end);
            }
            assert!(spans.next().is_none() && origin + 1 >= last_end, "the runs are in their order");
            last_end = origin + ends.into_iter().fold(0.0, f64::max) as u64;
        }
        assert!(last_end > 0);
    }
}

#[test]
fn timed_runs_in_flight_each_measure_every_launch() {
    let rounds = |index: u32| 1 + index * 7 % 5;
    let step = |index| Item::Step(Step { to: 1 + index % 3, from: 2, factor: 31, term: index, rounds: rounds(index) });
    for rig in Rig::each() {
        for launches in [0, 1, 2, 2100] {
            // A timed replay runs in the listed order, even without edges.
            let mut items: Items = (0..launches).map(|index| (step(index), vec![])).collect();
            items.insert(items.len() / 2, (Item::Join, vec![]));
            let scales = [1, 3, 2];
            for (timings, scale) in
                rig.check(&items, Timestamps::Serial, &scales.map(|scale| start(&[scale]))).iter().zip(scales)
            {
                let timings = Vec::from_iter(timings.spans.iter().map(|[start, end]| end - start));
                assert_eq!(timings.len(), launches as usize);
                assert!(timings.iter().all(|time| (0.0..120e9).contains(time)));
                assert!(launches < 100 || timings.iter().sum::<f64>() > 0.0);
                // The stand-in's clock counts accesses: one for the scale, and three in each round.
                if rig.device.info().name == SHIM {
                    let accesses = (0..launches).map(|index| f64::from(1 + 3 * scale * rounds(index)));
                    assert!(timings.iter().map(|time| time.round()).eq(accesses));
                }
            }
        }
    }
}

/// The first CUDA card and the one of that index, each opened afresh.
fn cuda_pair(second: usize) -> Option<[Box<dyn Device>; 2]> {
    let cards = devices_of(Backend::Cuda).inspect_err(|why| crate::skip(why)).ok()?;
    let Some(other) = cards.get(second) else {
        crate::skip(format_args!("there is no cuda:{second}"));
        return None;
    };
    Some([open(&cards[0], &Settings::default()).unwrap(), open(other, &Settings::default()).unwrap()])
}

fn download(device: &dyn Device, heap: &Heap) -> Vec<u32> {
    let downloads = &[Download { heap: heap.clone(), offset: 0, size: heap.size, output_offset: 0 }];
    let ticket =
        device.queue().submit(&Submission { downloads, output_size: heap.size, ..Default::default() }).unwrap();
    assert!(ticket.wait(Duration::from_secs(120)).unwrap());
    bytemuck::pod_collect_to_vec(ticket.output())
}

/// Pulls in both directions between writes to both heaps, with no wait until the end, beside a model on the host.
fn check_pulls(devices: &[Box<dyn Device>; 2]) {
    let heaps = devices.each_ref().map(|device| device.allocate(4 * WORDS as u64).unwrap());
    let mut expected = [[0u32; WORDS]; 2];
    let bytes = |words: usize| 4 * words as u64;
    for round in 0..40 {
        for side in 0..2 {
            let at = (round * 11 + side * 5) % (WORDS - 24);
            let words: [u32; 24] = std::array::from_fn(|index| (1 + index + 100 * side + 1000 * round) as u32);
            devices[side].queue().write(&heaps[side], bytes(at), bytemuck::cast_slice(&words)).unwrap();
            expected[side][at..at + 24].copy_from_slice(&words);
        }
        let (to, from) = if round % 3 == 0 { (0, 1) } else { (1, 0) };
        let copies = [(round, 20, 17), (WORDS - 1, round, 1), (3, WORDS, 0)].map(|(source, target, count)| {
            let words = expected[from];
            expected[to][target..target + count].copy_from_slice(&words[source..source + count]);
            let (from, to) = (heaps[from].clone(), heaps[to].clone());
            HeapCopy { from, from_offset: bytes(source), to, to_offset: bytes(target), size: bytes(count) }
        });
        devices[to].pull(&*devices[from], &copies).unwrap();
    }
    for side in 0..2 {
        assert_eq!(download(&*devices[side], &heaps[side]), expected[side]);
    }

    // A source may be dropped as soon as the pull is queued.
    let [to, from] = heaps;
    let whole = HeapCopy { size: to.size, from, from_offset: 0, to: to.clone(), to_offset: 0 };
    devices[0].pull(&*devices[1], &[whole]).unwrap();
    devices[1].queue().is_idle();
    assert_eq!(download(&*devices[0], &to), expected[1]);
}

#[test]
fn peers_on_one_card_pull_in_order() {
    let Some(devices) = cuda_pair(0) else { return };
    assert!(devices[0].probe_peer(&*devices[1]) && devices[1].probe_peer(&*devices[0]));
    check_pulls(&devices);
}

#[test]
fn peers_on_two_cards_pull_in_order_if_the_probe_says_so() {
    let Some(devices) = cuda_pair(1) else { return };
    let verdicts = [devices[0].probe_peer(&*devices[1]), devices[1].probe_peer(&*devices[0])];
    if devices[0].info().name == SHIM {
        assert_eq!(verdicts, [env::var(SHIM_PEERS).map_or(true, |peers| peers == "working"); 2]);
    }
    if verdicts == [true; 2] {
        check_pulls(&devices);
    } else {
        crate::skip("the pulls, since the cards are not peers");
    }
}

#[test]
fn the_probe_refuses_absent_and_silently_broken_links() {
    if !devices_of(Backend::Cuda).is_ok_and(|cards| cards[0].name == SHIM) {
        return crate::skip("only the CUDA shim's links can be broken");
    }
    for peers in ["absent", "silent"] {
        let tests =
            Command::new(env::current_exe().unwrap()).arg("backend::tests::peers_on_").env(SHIM_PEERS, peers).output();
        let Output { status, stdout, .. } = tests.unwrap();
        let report = String::from_utf8(stdout).unwrap();
        assert!(status.success() && report.contains("ok. 2 passed"), "with {peers} peers: {report}");
    }
}

#[test]
fn wgpu_devices_have_no_peers() {
    let rigs: Vec<_> = Rig::each().collect();
    for wgpu in rigs.iter().map(|rig| &*rig.device).filter(|device| device.info().backend == Backend::Wgpu) {
        for other in rigs.iter().map(|rig| &*rig.device) {
            assert!(!wgpu.probe_peer(other) && !other.probe_peer(wgpu));
            assert!(wgpu.pull(other, &[]).is_err() && other.pull(wgpu, &[]).is_err());
        }
    }
}
