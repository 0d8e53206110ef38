//! Many expressions in one kernel, each evaluated on many rows of operands and compared with its model.
//!
//! An expression sees the four vectors `a`, `b`, `c` and `d` of its row. `In` and `Out` name the scalar types of
//! operands and results, and `$X` stands for the type `X` in the shape of the operands.

use crate::device::run;
use crate::number::{Expect, Kind, Number, Type, decode, encode};
use crate::support::has;

pub type Row<N> = [[N; 4]; 4];

type Model<N> = Box<dyn Fn(&Row<N>) -> Vec<Expect>>;

pub struct Table<N> {
    input: Type,
    output: Type,
    rows: Vec<Row<N>>,
    enables: String,
    code: String,
    /// The text, the model and the number of results of each expression.
    cases: Vec<(String, Model<N>, usize)>,
    width: usize,
}

/// Rows in which every pair of `edges` meets as `a` and `b`, followed by random ones.
pub fn rows<N: Copy>(edges: &[N], mut random: impl FnMut(&mut fastrand::Rng) -> N) -> Vec<Row<N>> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut columns = Vec::new();
    for (&a, &b) in edges.iter().flat_map(|a| edges.iter().map(move |b| (a, b))) {
        columns.push([a, b, edges[rng.usize(..edges.len())], random(&mut rng)]);
    }
    rng.shuffle(&mut columns);
    columns.resize_with(columns.len().next_multiple_of(4) + 256, || [(); 4].map(|()| random(&mut rng)));
    columns.chunks(4).map(|four| [0, 1, 2, 3].map(|operand| [0, 1, 2, 3].map(|i| four[i][operand]))).collect()
}

impl<N: Number + 'static> Table<N> {
    pub fn new(input: Type, output: Type, rows: Vec<Row<N>>) -> Self {
        let enables = [input.enable(), output.enable()].concat();
        Self { input, output, rows, enables, code: String::new(), cases: Vec::new(), width: 0 }
    }

    /// Lets expressions use those of `types` that the device has, and returns them.
    pub fn enable(&mut self, types: &[Type]) -> Vec<Type> {
        let present: Vec<_> = types.iter().copied().filter(|ty| has(ty.features())).collect();
        self.enables.extend(present.iter().map(|ty| ty.enable()));
        present
    }

    /// Adds a component-wise expression of `a`, `b` and `c`, once on vectors and once on scalars.
    pub fn each<E: Into<Expect>>(&mut self, wgsl: &str, model: impl Fn(N, N, N) -> E + Copy + 'static) {
        let types = ["In", "Out", "i16", "u16", "i32", "u32", "i64", "u64", "f16", "f32", "f64", "bool"].into_iter();
        let vector = types.fold(wgsl.to_owned(), |text, ty| text.replace(&format!("${ty}"), &format!("vec4<{ty}>")));
        self.vector(&vector, 4, move |&[a, b, c, _]| (0..4).map(|i| model(a[i], b[i], c[i])).collect());
        let setup = "let a = a.y; let b = b.y; let c = c.y;";
        self.add(setup, &wgsl.replace('$', ""), &["r".into()], move |[a, b, c, _]| vec![model(a[1], b[1], c[1])]);
    }

    /// Adds `a OP b` where one side is a scalar, and as an assignment to a vector, a scalar and a component.
    pub fn operator<E: Into<Expect>>(&mut self, op: &str, model: impl Fn(N, N) -> E + Copy + 'static) {
        let (shifts, vector) = (matches!(op, "<<" | ">>"), ["r.x", "r.y", "r.z"].map(String::from));
        let [one, three] = if shifts { ["u32(b.y)", "vec3u(b.xyz)"] } else { ["b.y", "b.xyz"] };
        if matches!(op, "+" | "-" | "*" | "/" | "%") {
            self.vector(&format!("a.xyz {op} b.y"), 3, move |[a, b, ..]| (0..3).map(|i| model(a[i], b[1])).collect());
            self.vector(&format!("a.y {op} b.xy"), 2, move |[a, b, ..]| (0..2).map(|i| model(a[1], b[i])).collect());
        }
        let whole = move |[a, b, ..]: &Row<N>| (0..3).map(|i| model(a[i], b[i])).collect();
        self.add(&format!("var v = a.xyz; v {op}= {three};"), "v", &vector, whole);
        let setup = format!("var s = a.y; s {op}= {one}; var v = a; v[id.y + 1u] {op}= {one};");
        self.add(&setup, "vec2(s, v.y)", &vector[..2], move |[a, b, ..]| vec![model(a[1], b[1]), model(a[1], b[1])]);
    }

    /// Adds an expression that follows some statements.
    pub fn after<E: Into<Expect>>(&mut self, statements: &str, wgsl: &str, model: impl Fn(&Row<N>) -> E + 'static) {
        self.add(statements, wgsl, &["r".into()], move |row| vec![model(row)]);
    }

    pub fn scalar<E: Into<Expect>>(&mut self, wgsl: &str, model: impl Fn(&Row<N>) -> E + 'static) {
        self.add("", wgsl, &["r".into()], move |row| vec![model(row)]);
    }

    pub fn vector<E: Into<Expect>>(&mut self, wgsl: &str, size: usize, model: impl Fn(&Row<N>) -> Vec<E> + 'static) {
        self.add("", wgsl, &(0..size).map(|i| format!("r[{i}]")).collect::<Vec<_>>(), model);
    }

    /// The model gives the entries column by column.
    pub fn matrix<E: Into<Expect>>(
        &mut self,
        wgsl: &str,
        [columns, rows]: [usize; 2],
        model: impl Fn(&Row<N>) -> Vec<E> + 'static,
    ) {
        let entries: Vec<_> = (0..columns * rows).map(|i| format!("r[{}][{}]", i / rows, i % rows)).collect();
        self.add("", wgsl, &entries, model);
    }

    fn add<E: Into<Expect>>(
        &mut self,
        setup: &str,
        wgsl: &str,
        results: &[String],
        model: impl Fn(&Row<N>) -> Vec<E> + 'static,
    ) {
        self.code += &format!("{{ {setup} let r = {wgsl};");
        for result in results {
            self.code += &format!(" dst[at + {}u] = {result};", self.width);
            self.width += 1;
        }
        self.code += " }\n";
        let model = move |row: &Row<N>| model(row).into_iter().map(Into::into).collect();
        self.cases.push((format!("{setup} {wgsl}"), Box::new(model), results.len()));
    }

    /// Runs the kernel, and fails with the first wrong result of each expression.
    pub fn check(self) {
        let Self { input, output, rows, enables, code, cases, width } = self;
        if !has(input.features() | output.features()) {
            return;
        }
        let wgsl = format!(
            "{enables} alias In = {}; alias Out = {};
            @group(0) @binding(0) var<storage, read> src: array<array<vec4<In>, 4>>;
            @group(0) @binding(1) var<storage, read_write> dst: array<Out>;
            @compute @workgroup_size(32) fn main(@builtin(global_invocation_id) id: vec3u) {{
                if id.x >= arrayLength(&src) {{ return; }}
                let a = src[id.x][0]; let b = src[id.x][1]; let c = src[id.x][2]; let d = src[id.x][3];
                let at = id.x * {width}u;
                {code}
            }}",
            input.name, output.name,
        );
        let operands = encode(input, rows.as_flattened().as_flattened().iter().copied());
        let size = (rows.len() * width * output.bytes()).next_multiple_of(4);
        let results = decode(output, &run(&wgsl, rows.len().div_ceil(32) as u32, &operands, size));

        let (mut faults, mut at) = (Vec::new(), 0);
        for (text, model, count) in cases {
            let mut verdicts = Vec::new();
            for (row, results) in rows.iter().zip(results.chunks(width)) {
                let expected = model(row);
                assert_eq!(expected.len(), count, "the model of `{text}`");
                for (i, (expect, &bits)) in expected.into_iter().zip(&results[at..]).enumerate() {
                    verdicts.extend(expect.accepts(output, bits).map(|right| (right, row, i, expect, bits)));
                }
            }
            assert!(verdicts.len() >= 8, "the operands hardly test `{text}`");
            if let Some((_, row, i, expect, bits)) = verdicts.into_iter().find(|verdict| !verdict.0) {
                let found = match output.kind {
                    Kind::Float => output.float(bits).to_string(),
                    _ => output.wrap(bits.into()).to_string(),
                };
                faults.push(format!("`{text}`, result {i} of {count}: {found} is not {expect:?}, on {row:?}"));
            }
            at += count;
        }
        assert!(faults.is_empty(), "from {} to {}:\n{}", input.name, output.name, faults.join("\n"));
    }
}
