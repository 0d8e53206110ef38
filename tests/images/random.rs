//! Random frames over images, under every kind of plan, against a model that works texel by texel.
//!
//! Channels are small integers, also where the format calls them fractions, so the model is exact.

use std::collections::BTreeMap;

use fastrand::Rng;
use sinter::{Binding, Format, Graph, ImageDesc, ImageKind, ImageRegion, ImageView, Pool, Repeat, Sampler};

use crate::common::*;
use crate::support::*;

type Place = [i32; 3];
type Texel = [u32; 4];

/// A name, the channels, and the bytes of each.
const FORMATS: [(&str, usize, usize); 7] = [
    ("r32uint", 1, 4),
    ("r32uint", 1, 4),
    ("r8uint", 1, 1),
    ("rg16uint", 2, 2),
    ("rgba16uint", 4, 2),
    ("rgba32uint", 4, 4),
    ("rgba8unorm", 4, 1),
];

#[derive(Clone, Debug)]
struct Image {
    format: (&'static str, usize, usize),
    is_atomic: bool,
    is_scratch: bool,
}

/// An image, and one of its levels.
type Level = (usize, u32);

/// Which texel of a source the invocation for `p` reads.
#[derive(Clone, Copy, Debug)]
enum Tap {
    Own,
    Clamped(Place),
    Wrapped(Place),
    /// It may be outside.
    Shifted(Place),
    Mirrored,
    Doubled,
    Halved,
    /// One that the sum so far chooses.
    Chosen,
    /// Its own, through a view of all the levels.
    OfAllLevels,
    /// A neighbour, through a sampler that takes the nearest texel and clamps.
    Sampled(Place),
}

#[derive(Clone, Debug)]
enum Step {
    Dispatch { to: Level, taps: Vec<(Level, Tap)>, adds_to_itself: bool, is_guarded: bool, only_even: bool },
    Clear { to: Level, from_column: u32, value: u32 },
    Copy { to: Level, from: Level },
    Read(Level),
    Repeat(u32, Vec<Step>),
}

#[derive(Debug)]
struct Frame {
    kind: ImageKind,
    size: [u32; 3],
    levels: u32,
    workgroup: [u32; 3],
    images: Vec<Image>,
    steps: Vec<Step>,
}

impl Image {
    fn is_fraction(&self) -> bool {
        self.format.0.ends_with("unorm")
    }

    fn mask(&self) -> u32 {
        u32::MAX >> (32 - 8 * self.format.2)
    }

    /// What a load gives after a value has been stored.
    fn kept(&self, value: Texel) -> Texel {
        std::array::from_fn(|it| if it < self.format.1 { value[it] & self.mask() } else { u32::from(it == 3) })
    }

    fn bytes(&self, texels: &[Texel]) -> Vec<u8> {
        let (_, channels, bytes) = self.format;
        texels.iter().flat_map(|it| &it[..channels]).flat_map(|it| it.to_le_bytes().into_iter().take(bytes)).collect()
    }
}

impl Frame {
    fn new(random: &mut Rng) -> Self {
        // Small ones are for megakernels, and large ones for tiles.
        let (side, depth) = (random.choice([3..14, 46..70]).unwrap(), random.choice([1, 1, 1, 3]).unwrap());
        let size = [random.u32(side.clone()), random.u32(side), depth];
        let kind = if depth > 1 && random.bool() { ImageKind::D3 } else { ImageKind::D2 };
        let usual = random.choice(FORMATS).unwrap();
        let image = |_| {
            let format = if random.bool() { usual } else { random.choice(FORMATS).unwrap() };
            Image { format, is_atomic: format.0 == "r32uint" && random.u8(..8) == 0, is_scratch: random.u8(..8) == 0 }
        };
        let images = (0..4).map(image).collect();
        let (levels, workgroup) = (random.u32(1..3), random.choice([[8, 8, 1], [16, 4, 1], [4, 4, 2]]).unwrap());
        let mut frame = Self { kind, size, levels, workgroup, images, steps: Vec::new() };
        frame.steps = frame.some_steps(random, true);
        frame
    }

    fn some_steps(&self, random: &mut Rng, is_outermost: bool) -> Vec<Step> {
        let (mut steps, mut last, variety) = (Vec::new(), (0, 0), random.choice([1, 5, 12]).unwrap());
        for _ in 0..random.u32(3..7) {
            let any = |random: &mut Rng| (random.usize(..4), if random.u8(..5) == 0 { self.levels - 1 } else { 0 });
            let to = std::iter::repeat_with(|| any(random)).find(|&it| it != last).unwrap();
            steps.push(match random.u8(..16) {
                0 => Step::Clear { to, from_column: random.u32(..self.size_of(to.1)[0]), value: random.u32(..) },
                1 if to.1 == last.1 && self.images[to.0].format == self.images[last.0].format => {
                    Step::Copy { to, from: last }
                }
                2 if is_outermost => Step::Read(last),
                3 if is_outermost => Step::Repeat(random.u32(1..4), self.some_steps(random, false)),
                _ => {
                    let sources = [last, last, any(random)].into_iter().take(random.usize(1..4)).filter(|&it| it != to);
                    let taps = sources.map(|from| (from, self.any_tap(random, variety, from.0, to.0))).collect();
                    let [adds_to_itself, only_even] = [3, 6].map(|one_in| random.u8(..one_in) == 0);
                    Step::Dispatch { to, taps, adds_to_itself, is_guarded: random.u8(..4) > 0, only_even }
                }
            });
            last = to;
        }
        steps
    }

    fn any_tap(&self, random: &mut Rng, variety: u8, from: usize, to: usize) -> Tap {
        let (image, near) = (&self.images[from], [1, 1, self.size[2] as i32 / 3].map(|most| random.i32(-most..=most)));
        let has_textures = from != to && !image.is_atomic && !image.is_scratch;
        match random.u8(..variety) {
            1 | 2 => Tap::Clamped(near),
            3 => Tap::Wrapped(near),
            4 => Tap::Shifted(near),
            5 => Tap::Mirrored,
            6 => Tap::Doubled,
            7 => Tap::Halved,
            8 => Tap::Chosen,
            9 if has_textures => Tap::OfAllLevels,
            10 | 11 if has_textures && image.is_fraction() => Tap::Sampled(near),
            _ => Tap::Own,
        }
    }

    fn size_of(&self, level: u32) -> [u32; 3] {
        [0, 1, 2].map(|it| {
            if it < 2 || self.kind == ImageKind::D3 { (self.size[it] >> level).max(1) } else { self.size[it] }
        })
    }

    fn wgsl(&self, step: &Step) -> String {
        let Step::Dispatch { to, taps, adds_to_itself, is_guarded, only_even } = step else { unreachable!() };
        let (shape, at, sample_at, size) = match (self.kind, self.size[2]) {
            (ImageKind::D3, _) => ("3d", "q", "uv", "vec3i(textureDimensions(T, L))"),
            (_, 1) => ("2d", "q.xy", "uv.xy", "vec3i(vec2i(textureDimensions(T, L)), 1)"),
            _ => (
                "2d_array",
                "q.xy, q.z",
                "uv.xy, q.z",
                "vec3i(vec2i(textureDimensions(T, L)), i32(textureNumLayers(T)))",
            ),
        };
        let whole = |image: &Image, value: String| {
            if image.is_fraction() { format!("vec4u(round({value} * 255.0))") } else { value }
        };
        let (mut globals, mut body, target) = (String::new(), String::new(), &self.images[to.0]);
        for (number, &((image, level), tap)) in taps.iter().enumerate() {
            let (image, level) = (&self.images[image], if matches!(tap, Tap::OfAllLevels) { level } else { 0 });
            let scalar = if image.is_fraction() { "f32" } else { "u32" };
            globals += &format!("@group(1) @binding({number}) var t{number}: texture_{shape}<{scalar}>;\n");
            let near = |[x, y, z]: Place| format!("p + vec3({x}, {y}, {z})");
            let place = match tap {
                Tap::Own | Tap::OfAllLevels => "p".to_owned(),
                Tap::Clamped(by) => format!("clamp({}, vec3(0), n - 1)", near(by)),
                Tap::Wrapped(by) => format!("({} + n) % n", near(by)),
                Tap::Shifted(by) | Tap::Sampled(by) => near(by),
                Tap::Mirrored => "n - 1 - p".to_owned(),
                Tap::Doubled => "p * vec3(2, 2, 1)".to_owned(),
                Tap::Halved => "p / vec3(2, 2, 1)".to_owned(),
                Tap::Chosen => "vec3i(sum.xyz % vec3u(n))".to_owned(),
            };
            let value = match tap {
                Tap::Sampled(_) => format!("textureSampleLevel(t{number}, nearest, {sample_at}, 0.0)"),
                _ => format!("textureLoad(t{number}, {at}, {level})"),
            };
            let (size, value) =
                (size.replace("(T", &format!("(t{number}")).replace("L)", &format!("{level})")), whole(image, value));
            // A 2D image has no third coordinate that could be outside.
            let flat = if self.size[2] == 1 { "* vec3(1, 1, 0)" } else { "" };
            body += &format!(
                "{{ let n = {size}; let q = ({place}){flat}; let uv = (vec3f(q) + 0.5) / vec3f(n); sum = sum.yzwx * 3u + {value}; }}\n"
            );
        }
        if *adds_to_itself {
            body += &format!("sum += {};\n", whole(target, format!("textureLoad(to, {at})")));
        }
        let (size, name, mask) = (size.replace("(T", "(to").replace(", L)", ")"), target.format.0, target.mask());
        let guard = if *is_guarded { format!("any(p >= {size})") } else { "p.z > 0 && FLAT".to_owned() };
        let guard = guard.replace("FLAT", &(self.size[2] == 1).to_string());
        let (stores, [x, y, z]) = (if *only_even { "(p.x + p.y) % 2 == 0" } else { "true" }, self.workgroup);
        let value = if target.is_fraction() {
            "vec4f(sum & vec4(255u)) / 255.0".to_owned()
        } else {
            format!("sum & vec4({mask}u)")
        };
        format!(
            "@group(0) @binding(0) var to: texture_storage_{shape}<{name}, read_write>;
            @group(0) @binding(1) var nearest: sampler;
            {globals}
            @compute @workgroup_size({x}, {y}, {z}) fn main(@builtin(global_invocation_id) id: vec3u) {{
                let p = vec3i(id);
                let q = p;
                if {guard} {{ return; }}
                var sum = vec4(id, 7u);
                {body}
                if {stores} {{ textureStore(to, {at}, {value}); }}
            }}"
        )
    }

    fn record(&self, pool: &Pool, images: &[sinter::Image], steps: &[Step]) -> Graph {
        let (graph, region) = (pool.graph("random"), |(image, level): Level| images[image].region(level));
        for step in steps {
            match *step {
                Step::Dispatch { to, ref taps, .. } => {
                    let view = |&((image, level), tap): &(Level, Tap)| -> ImageView {
                        if matches!(tap, Tap::OfAllLevels) { images[image].whole() } else { images[image].level(level) }
                    };
                    let mut all = vec![
                        Binding::image("to", images[to.0].level(to.1)),
                        Binding::sampler("nearest", Sampler::default()),
                    ];
                    all.extend(
                        ["t0", "t1", "t2"].into_iter().zip(taps).map(|(name, tap)| Binding::image(name, view(tap))),
                    );
                    let groups = [0, 1, 2].map(|axis| self.size_of(to.1)[axis].div_ceil(self.workgroup[axis]));
                    graph.run(&kernel(pool, &self.wgsl(step)), groups, &all)
                }
                Step::Clear { to, from_column, value } => {
                    let (image, value) = (&self.images[to.0], value & self.images[to.0].mask());
                    let value = if image.is_fraction() { (value as f32 / 255.0).to_bits() } else { value };
                    graph.clear_image(&ImageRegion { origin: [from_column, 0, 0], ..region(to) }, [value; 4])
                }
                Step::Copy { to, from } => graph.copy_image(&region(to), &region(from)),
                Step::Read(from) => graph.read_image(&region(from), TIGHT).map(drop),
                Step::Repeat(most, ref body) => {
                    let (body, condition) = (&self.record(pool, images, body), buffer(pool, &[1]).whole());
                    graph.repeat(&Repeat { label: None, body, most, condition })
                }
            }
            .unwrap_or_else(|fault| panic!("{fault}\n{step:?}"));
        }
        graph
    }
}

/// The texels of each level of each image.
#[derive(Clone)]
struct Model<'a> {
    frame: &'a Frame,
    texels: BTreeMap<Level, Vec<Texel>>,
}

impl Model<'_> {
    fn places(&self, level: u32) -> impl Iterator<Item = Place> + use<> {
        let [width, height, depth] = self.frame.size_of(level).map(|it| it as i32);
        (0..width * height * depth).map(move |it| [it % width, it / width % height, it / width / height])
    }

    fn tapped(&self, from: Level, tap: Tap, p: Place, sum: Texel) -> Texel {
        let n = self.frame.size_of(from.1).map(|it| it as i32);
        let q = [0, 1, 2].map(|it| match tap {
            Tap::Own | Tap::OfAllLevels => p[it],
            Tap::Clamped(by) | Tap::Sampled(by) => (p[it] + by[it]).clamp(0, n[it] - 1),
            Tap::Wrapped(by) => (p[it] + by[it]).rem_euclid(n[it]),
            Tap::Shifted(by) => p[it] + by[it],
            Tap::Mirrored => n[it] - 1 - p[it],
            Tap::Doubled => p[it] * [2, 2, 1][it],
            Tap::Halved => p[it] / [2, 2, 1][it],
            Tap::Chosen => (sum[it] % n[it] as u32) as i32,
        });
        let is_inside = (0..3).all(|it| (0..n[it]).contains(&q[it]));
        if is_inside { self.texels[&from][((q[2] * n[1] + q[1]) * n[0] + q[0]) as usize] } else { [0; 4] }
    }

    fn run(&mut self, steps: &[Step], reads: &mut Vec<Vec<u8>>) {
        for step in steps {
            let (to, new): (_, &dyn Fn(Place, Texel) -> Texel) = match step {
                Step::Dispatch { to, taps, adds_to_itself, only_even, .. } => (*to, &|p, old| {
                    let tap = |sum: Texel, &(from, tap)| {
                        let value = self.tapped(from, tap, p, sum);
                        std::array::from_fn(|it| sum[(it + 1) % 4].wrapping_mul(3).wrapping_add(value[it]))
                    };
                    let sum = taps.iter().fold([p[0], p[1], p[2], 7].map(|it| it as u32), tap);
                    let sum = std::array::from_fn(|it| sum[it].wrapping_add(if *adds_to_itself { old[it] } else { 0 }));
                    if *only_even && (p[0] + p[1]) % 2 == 1 { old } else { sum }
                }),
                Step::Clear { to, from_column, value } => {
                    (*to, &|p, old| if p[0] as u32 >= *from_column { [*value; 4] } else { old })
                }
                Step::Copy { to, from } => (*to, &|p, _| self.tapped(*from, Tap::Own, p, [0; 4])),
                Step::Read(from) => {
                    reads.push(self.frame.images[from.0].bytes(&self.texels[from]));
                    continue;
                }
                Step::Repeat(count, body) => {
                    (0..*count).for_each(|_| self.run(body, reads));
                    continue;
                }
            };
            let all =
                self.places(to.1).zip(&self.texels[&to]).map(|(p, &old)| self.frame.images[to.0].kept(new(p, old)));
            let all = Vec::from_iter(all);
            self.texels.insert(to, all);
        }
    }

    /// Gives random texels to the images that are not scratch, or else zeros to those that are.
    fn fill(&mut self, mut random: Option<&mut Rng>) {
        for (number, image) in
            self.frame.images.iter().enumerate().filter(|it| it.1.is_scratch == random.is_none()).collect::<Vec<_>>()
        {
            for level in 0..self.frame.levels {
                let texel = |_| image.kept([(); 4].map(|()| random.as_mut().map_or(0, |it| it.u32(..))));
                self.texels.insert((number, level), self.places(level).map(texel).collect());
            }
        }
    }
}

#[test]
fn random_frames_agree_with_the_model() {
    let setting = |name, usual| std::env::var(name).map_or(usual, |text| text.parse::<u64>().unwrap());
    let (first, count) = (setting("SINTER_RANDOM_SEED", 0), setting("SINTER_RANDOM_CASES", 256).div_ceil(8));
    let mut seen = BTreeMap::from([": chain", ": tiles", ": megakernel", "reshaped"].map(|it| (it, 0)));
    for seed in first..first + count {
        let mut random = Rng::with_seed(seed);
        let frame = Frame::new(&mut random);
        let mut start = Model { frame: &frame, texels: BTreeMap::new() };
        start.fill(Some(&mut random));
        for options in [EAGER, [DEFAULT, UNFUSED][seed as usize % 2]] {
            let (&Frame { kind, size, levels, .. }, mut model) = (&frame, start.clone());
            let images = Vec::from_iter(frame.images.iter().map(|it| {
                let desc = ImageDesc { kind, size, levels, ..ImageDesc::new(format(it.format.0), [1, 1]) };
                POOL.image(&ImageDesc { atomic: it.is_atomic, scratch: it.is_scratch, ..desc }).unwrap()
            }));
            for (&(image, level), given) in &start.texels {
                sinter::write_image(&images[image].region(level), &frame.images[image].bytes(given), TIGHT).unwrap();
            }
            let plan = frame.record(&POOL, &images, &frame.steps).plan(options).unwrap();
            let explanation = plan.explain(Format::Text).unwrap();
            let check =
                |is_right: bool, what: String| assert!(is_right, "seed {seed}: {what}\n{frame:#?}\n{explanation}");
            for turn in 0..2 {
                let capture = (turn == 1 && seed % 4 == 0 && options.eager).then(|| captured(&POOL, &plan));
                let replay = capture.map(|capture| run(capture.graph(), options));
                let (run, mut reads) = (finished(plan.submit(&[]).unwrap()), Vec::new());
                model.fill(None);
                model.run(&frame.steps, &mut reads);
                (0..).zip(reads).for_each(|(slot, it)| {
                    check(run.result(slot).unwrap() == it, format!("read {slot} of run {turn}"));
                    check(
                        replay.as_ref().is_none_or(|run| run.result(slot).unwrap() == it),
                        format!("read {slot} of a replay"),
                    );
                });
            }
            for &(image, level) in start.texels.keys() {
                let expected = frame.images[image].bytes(&model.texels[&(image, level)]);
                check(texels(&images[image].region(level)) == expected, format!("level {level} of image {image}"));
            }
            seen.iter_mut().for_each(|(text, count)| *count += u32::from(explanation.contains(text)));
        }
    }
    println!("plans with each kind of launch: {seen:?}");
    assert!(count < 32 || POOL.devices().len() > 1 || seen.values().all(|&count| count > 0), "{seen:?}");
}
