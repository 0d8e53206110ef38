//! Writes the WGSL that a kernel's operations on images are replaced with.
//!
//! A load or a store of a texel indexes an array, behind a test of its coordinates. The analysis then follows it as it does
//! any access to a buffer, and lowering turns it back into an operation on an image where the array is one.

use std::fmt::Write;

use naga::ScalarKind;

use super::codec::{self, scalar};
use super::format::{Encoding, ImageFormat};
use super::layout::{AddressMode, Border, Compare, TextureShape};
use super::operation::{Case, Kind, Operation};
use super::variable::{ElementForm, ImageInfo, ImageKind, Role, TexelForm};
use crate::kernel::check::TEXEL_HOOKS;

/// Gathers at the corner between four texels, so that the device takes those that the weights are for. A face of a cube
/// lies along two of its three axes, and in which direction depends on the face. `right` and `down` are half a texel.
const SHARED: &str = "
struct Footprint { corner: vec3f, weights: vec2f, right: vec3f, down: vec3f }
fn flat_footprint(place: vec2f, size: vec2u) -> Footprint {
    let texel = place * vec2f(size) - 0.5;
    let half = vec3(0.5 / vec2f(size), 0.0);
    return Footprint(vec3((floor(texel) + 1.0) / vec2f(size), 0.0), texel - floor(texel), half.xzz, half.zyz);
}
fn cube_footprint(d: vec3f, size: vec2u) -> Footprint {
    let a = abs(d);
    let is_z = a.z >= a.x && a.z >= a.y;
    let is_y = !is_z && a.y >= a.x;
    let out = sign(d) * select(select(vec3(1.0, 0.0, 0.0), vec3(0.0, 1.0, 0.0), is_y), vec3(0.0, 0.0, 1.0), is_z);
    let right = vec3(abs(out.y) + out.z, 0.0, -out.x);
    let down = vec3(0.0, abs(out.y) - 1.0, out.y);
    let on_face = flat_footprint(vec2(dot(d, right), dot(d, down)) * (0.5 / dot(d, out)) + 0.5, size);
    let edge = 1.0 - 0.5 / vec2f(size);
    let corner = clamp(2.0 * on_face.corner.xy - 1.0, -edge, edge);
    return Footprint(out + corner.x * right + corner.y * down, on_face.weights, right / f32(size.x), down / f32(size.y));
}
fn blend(four: vec4f, weights: vec2f) -> f32 {
    let rows = mix(four.wx, four.zy, weights.x);
    return mix(rows.x, rows.y, weights.y);
}
";

/// Lowering takes the coordinates back out of an index of this shape.
const INDEX: &str = "(p.z * size.y + p.y) * size.x + p.x";

pub struct Writer<'a> {
    variables: &'a [ImageInfo],
    forms: &'a [ElementForm],
    pub text: String,
    /// Each variable that it has declared has its place here as its `@binding`. A sampler has `None`.
    pub roles: Vec<Option<Role>>,
    formats: Vec<ImageFormat>,
    /// Whether it calls the [`TEXEL_HOOKS`].
    is_checked: bool,
}

/// One element of an image variable.
#[derive(Clone, Copy)]
struct Image<'a> {
    element: usize,
    info: &'a ImageInfo,
    form: TexelForm,
}

impl<'a> Writer<'a> {
    pub fn new(variables: &'a [ImageInfo], forms: &'a [ElementForm], is_checked: bool) -> Self {
        let text = [codec::SHARED, SHARED, if is_checked { TEXEL_HOOKS } else { "" }].concat();
        Self { variables, forms, text, roles: Vec::new(), formats: Vec::new(), is_checked }
    }

    /// In a checked kernel, the statements that tell of an access to the texel `p`. It names the `given` axes.
    fn hooks(&mut self, operation: &Operation, image: Image<'_>, given: [bool; 4], bounds: &str) -> String {
        if !self.is_checked {
            return String::new();
        }
        let Image { element, form: TexelForm { format, is_raw, .. }, .. } = image;
        let does = if matches!(operation.kind, Kind::Load | Kind::Atomic("Load")) { "read" } else { "write" };
        let axes = given.iter().rev().fold(0, |mask, &is_given| mask << 1 | u32::from(is_given));
        let mut text = format!("sinter_texel_{does}({element}u, {axes}u, inside, p, {bounds});");
        if operation.kind == Kind::Store && format.kind() == ScalarKind::Float && !is_raw {
            let rounded = self.rounded(format, "value");
            _ = write!(text, "sinter_texel_value({}, {rounded});", completed(format, "value".to_owned()));
        }
        text
    }

    /// The name of a variable, which is declared now unless it has been.
    fn variable(&mut self, role: Role, space: &str, ty: &str) -> String {
        let known = self.roles.iter().position(|it| *it == Some(role));
        let number = known.unwrap_or(self.roles.len());
        if known.is_none() {
            let is_coherent = matches!(role, Role::Texels(it) if ImageInfo::owning(self.variables, it).is_coherent);
            let coherent = if is_coherent { "@coherent " } else { "" };
            _ = writeln!(self.text, "@group({GROUP}) @binding({number}) {coherent}var{space} v{number}: {ty};");
            self.roles.push(Some(role));
            if matches!(role, Role::Texture { sampler: Some(_), .. }) {
                _ = writeln!(self.text, "@group({GROUP}) @binding({}) var v{number}_sampler: sampler;", number + 1);
                self.roles.push(None);
            }
        }
        format!("v{number}")
    }

    /// `decode` or `encode` of a format, applied to `operand`.
    fn convert(&mut self, function: &str, format: ImageFormat, operand: &str) -> String {
        if !self.formats.contains(&format) {
            self.formats.push(format);
            self.text += &codec::functions(format);
        }
        format!("{function}_{}({operand})", format.number())
    }

    /// The nearest value that a format has.
    fn rounded(&mut self, format: ImageFormat, value: &str) -> String {
        let bits = self.convert("encode", format, value);
        self.convert("decode", format, &bits)
    }

    /// What a load gives, from the words `bits` of an array of texels.
    fn loaded(&mut self, TexelForm { format, held_as, is_raw, .. }: TexelForm, bits: &str) -> String {
        if is_raw && format == held_as {
            return bits.to_owned();
        } else if is_raw {
            let value = self.convert("decode", held_as.linear(), bits);
            return self.convert("encode", format.linear(), &value);
        }
        let value = self.convert("decode", held_as, bits);
        self.narrowed(format, held_as, value)
    }

    /// A value of `held_as`, as the value of `format` that it stands for.
    fn narrowed(&mut self, format: ImageFormat, held_as: ImageFormat, value: String) -> String {
        // A device that decodes a fraction may round its last bit otherwise than a stage before this one does.
        let is_fraction = matches!(format.encoding(), Encoding::Unorm | Encoding::Snorm) && !format.is_compressed();
        if is_fraction && held_as.bits() != format.bits() {
            self.rounded(format, &value)
        } else if held_as.channels() > format.channels() {
            format!("vec4(({value}).rgb, 1)")
        } else {
            value
        }
    }

    /// The words that a store of `value` leaves in an array of texels.
    fn stored(&mut self, TexelForm { format, held_as, is_raw, .. }: TexelForm) -> String {
        let (value, held_as) = match is_raw {
            true if format == held_as => return "value".to_owned(),
            true => (self.convert("decode", format.linear(), "value"), held_as.linear()),
            false if format.ordinary() == held_as.ordinary() => ("value".to_owned(), held_as),
            false => (self.rounded(format, "value"), held_as),
        };
        self.convert("encode", held_as, &value)
    }

    /// Declares the array of an image's texels. Gives its name, and the type of its elements if they are atomic.
    fn texels(&mut self, owner: usize, form: TexelForm) -> (String, Option<&'static str>) {
        let shares = |(_, it): &(usize, &ElementForm)| matches!(it, ElementForm::Image(it) if it.texels == Some(owner));
        let users = self.forms.iter().enumerate().filter(shares).map(|(it, _)| ImageInfo::owning(self.variables, it));
        // Texels that share a word are stored by atomic operations on that.
        let is_atomic = |it: &ImageInfo| it.has_atomics || it.writes && is_packed(form);
        // Those that share the array may differ in their formats, so its type goes by the owner's.
        let is_signed = matches!(self.forms[owner], ElementForm::Image(it) if it.held_as.name() == "r32sint");
        let atomic = users.clone().any(is_atomic).then_some(if is_signed { "i32" } else { "u32" });
        let element = match (atomic, form.held_as.words()) {
            (Some(word), _) => format!("atomic<{word}>"),
            (None, 1) => "u32".to_owned(),
            (None, words) => format!("vec{words}u"),
        };
        (self.variable(Role::Texels(owner), "<storage, read_write>", &format!("array<{element}>")), atomic)
    }

    /// Declares a texture, and gives its name and a statement that stands for its reads in the analysis.
    fn texture(&mut self, image: Image<'_>, sampler: Option<usize>) -> (String, String) {
        let shape = match image.info.texture_shape() {
            TextureShape::Layers => "2d_array",
            TextureShape::Volume => "3d",
            TextureShape::Cube => "cube",
            TextureShape::Cubes => "cube_array",
        };
        let ty = format!("texture_{shape}<{}>", scalar(image.form.format.kind()));
        let all = self.variable(Role::Sampled(image.element), "<storage>", "array<u32>");
        let role = Role::Texture { image: image.element, sampler, is_compressed: image.form.format.is_compressed() };
        let texture = self.variable(role, "", &ty);
        (texture, format!("let anywhere = {all}[bitcast<u32>(f32(size.x))];"))
    }

    /// The statements of a load, a store or an atomic operation.
    fn by_texel(&mut self, operation: &Operation, image: Image<'_>) -> String {
        let Image { info, form, .. } = image;
        let number = |name: &str| if operation.has(name) { format!("u32({name})") } else { "0u".to_owned() };
        let place = match info.kind {
            ImageKind::D1 | ImageKind::TexelBuffer => format!("u32(place), 0u, {}", number("layer")),
            ImageKind::D3 => "vec3u(place)".to_owned(),
            _ => format!("vec2u(place), {}", number("layer")),
        };
        let start = format!("let p = vec4u({place}, {});", number("level"));
        let part = if operation.result.as_ref().is_some_and(|it| it.starts_with("vec")) { "" } else { ".x" };
        let give =
            |value: &str, kept: &str| format!("let texel = {value}; return (select(vec4(0), texel, {kept})){part};");
        let is_line = matches!(info.kind, ImageKind::D1 | ImageKind::TexelBuffer);
        let given = [true, !is_line, info.kind == ImageKind::D3 || operation.has("layer"), operation.has("level")];
        let Some(owner) = form.texels else {
            let ((texture, touch), is_volume) = (self.texture(image, None), info.kind == ImageKind::D3);
            let value = format!("textureLoad({texture}, {}, q.w)", if is_volume { "q.xyz" } else { "q.xy, q.z" });
            let value = self.narrowed(form.format, form.held_as, completed(form.format, value));
            let value = if form.is_raw { self.convert("encode", form.format, &value) } else { value };
            let own = level_size(is_volume, "p.w");
            let test = format!("let inside = all(p < vec4({own}, size.w)); let q = select(vec4u(), p, inside);");
            let hooks = self.hooks(operation, image, given, &format!("vec4({own}, size.w)"));
            return format!("{start} {touch} {test} {hooks} {}", give(&value, "inside"));
        };

        let ((array, atomic), words, bits) = (self.texels(owner, form), form.held_as.words(), 8 * form.held_as.bytes());
        let (is_packed, mask) = (is_packed(form), u32::MAX >> (32 - bits.min(32)));
        let index = if is_packed { format!("({INDEX}) / {}u", 32 / bits) } else { INDEX.to_owned() };
        let (element, shift) = (format!("{array}[{index}]"), format!("(({INDEX}) * {bits}u & 31u)"));
        let axes = String::from_iter("xyzw".chars().zip(given).filter_map(|(axis, is_given)| is_given.then_some(axis)));
        let hooks = self.hooks(operation, image, given, "vec4(size.xyz, 1u)");
        let start = format!("{start} let inside = all(p.{axes} < vec4(size.xyz, 1u).{axes}); {hooks}");
        match (operation.kind, atomic) {
            (Kind::Load, _) => {
                let word = atomic.map_or(element.clone(), |_| format!("bitcast<u32>(atomicLoad(&{element}))"));
                let (own, rest) =
                    (if is_packed { format!("bits >> {shift} & {mask}u") } else { "bits".to_owned() }, 4 - words);
                let value = self.loaded(form, &format!("vec4u({own}{})", ", 0u".repeat(rest as usize)));
                let ty = if words == 1 { "u32".to_owned() } else { format!("vec{words}u") };
                // Bits of zero are a value of zero, but for an alpha that the format lacks.
                let kept = if form.format.channels() < 4 { "vec4(true, true, true, inside)" } else { "true" };
                format!("{start} var bits: {ty}; if inside {{ bits = {word}; }} {}", give(&value, kept))
            }
            (Kind::Store, _) => {
                let new = format!("{}.{}", self.stored(form), &"xyzw"[..words as usize]);
                let store = match atomic {
                    Some(ty) if is_packed => format!(
                        "atomicAnd(&{element}, ~({mask}u << {shift})); atomicOr(&{element}, {ty}({new} << {shift}));"
                    ),
                    Some(ty) => format!("atomicStore(&{element}, bitcast<{ty}>({new}));"),
                    None => format!("{element} = {new};"),
                };
                format!("{start} if inside {{ {store} }}")
            }
            (Kind::Atomic(name), Some(ty)) => {
                let end = operation.result.as_ref().map_or(String::new(), |it| format!("return bitcast<{it}>(old);"));
                format!(
                    "{start} var old: {ty}; if inside {{ {} }} {end}",
                    atomic_statements(operation, name, &element, ty)
                )
            }
            _ => unreachable!("the texels of an image with atomic operations are atomic"),
        }
    }

    /// The statements of a sample or a gather.
    fn sample(&mut self, operation: &Operation, image: Image<'_>, sampler: usize) -> String {
        let ElementForm::Sampler { compare, blends, outside } = self.forms[sampler] else { return zero(operation) };
        let Image { info, form, .. } = image;
        // naga samples only floats.
        let is_fetched = operation.kind == Kind::Sample && info.scalar != ScalarKind::Float;
        let (texture, touch) = self.texture(image, Some(sampler).filter(|_| !is_fetched));
        let (shape, is_line) = (info.texture_shape(), info.kind == ImageKind::D1);
        let widened = |name: &str, y: &str| if is_line { format!("vec2({name}, {y})") } else { name.to_owned() };
        let inner = "clamp(place, 0.5 / vec2f(size.xy), 1.0 - 0.5 / vec2f(size.xy))".to_owned();
        let mut place = if operation.is_clamped { inner } else { widened("place", "0.5") };
        let (is_volume, is_flat) = (shape == TextureShape::Volume, shape == TextureShape::Layers);
        let (compares, has_level) = (operation.has("depth"), operation.has("level") || operation.has("dx"));
        let axes = if is_volume { "xyz" } else { "xy" };
        let mut start = format!("{touch} let nearest = 0u;");
        if has_level && (compares || is_fetched || operation.has("shift")) {
            let along = |name| format!("length({} * vec{}f(size.{axes}))", widened(name, "0"), axes.len());
            let level = match operation.has("dx") {
                true => format!("log2(max(1.0, max({}, {})))", along("dx"), along("dy")),
                false => "f32(level)".to_owned(),
            };
            start = format!("{touch} let nearest = min(u32(max(ceil({level} - 0.5), 0.0)), size.w - 1u);");
        }
        _ = write!(start, "let own = {}.{axes};", level_size(is_volume, "nearest"));
        if operation.has("shift") {
            place = format!("({place} + vec{0}f({1}) / vec{0}f(own))", axes.len(), widened("shift", "0"));
        }
        let layer = match shape {
            TextureShape::Volume | TextureShape::Cube => String::new(),
            _ if !operation.has("layer") => ", 0u".to_owned(),
            _ => format!(", min(u32(max(layer, 0)), {} - 1u)", layers(info)),
        };
        let mut offset = operation.offset.clone();
        offset.resize(axes.len(), 0);
        let moved = format!("vec{}i({})", offset.len(), Vec::from_iter(offset.iter().map(i32::to_string)).join(", "));
        if is_fetched {
            let texel = completed(form.format, format!("textureLoad({texture}, within{layer}, nearest)"));
            let found = nearest_texel(outside, if is_line { 1 } else { axes.len() }, &texel);
            return format!("{start} let at = vec{0}i(floor({place} * vec{0}f(own))) + {moved}; {found}", axes.len());
        }
        let offset = if offset.iter().all(|&it| it == 0) { String::new() } else { format!(", {moved}") };
        let call = |function: &str, place: &str, more: &str| {
            format!("texture{function}{texture}, {texture}_sampler, {place}{layer}{more}{offset})")
        };
        let at_level = |place: &str, level: &str| call("SampleLevel(", place, &format!(", f32({level})"));
        let compared = |depths: String| {
            let Compare(passes) = compare.unwrap_or(Compare(0));
            let is_fixed_point = form.format.encoding() == Encoding::Unorm;
            let depth = if is_fixed_point { "vec4(saturate(depth))" } else { "vec4(depth)" };
            match ["", "<", "==", "<=", ">", "!=", ">=", ""][usize::from(passes)] {
                "" => format!("vec4f({})", passes & 1),
                test => format!("vec4f({depth} {test} {depths})"),
            }
        };
        let value = match (operation.kind, compares) {
            (Kind::Gather(_), true) => compared(call("Gather(0, ", &place, "")),
            (Kind::Gather(component), false) if component as usize >= form.format.channels() => {
                format!("vec4<{}>({})", scalar(form.format.kind()), component / 3)
            }
            (Kind::Gather(component), false) => call(&format!("Gather({component}, "), &place, ""),
            (_, true) if blends => {
                let (function, part) = if is_flat { ("flat", "xy") } else { ("cube", "xyz") };
                // Only level 0 can be gathered from.
                let texel = |[x, y]: [char; 2]| {
                    at_level(&format!("(around.corner {x} around.right {y} around.down).{part}"), "nearest") + ".x"
                };
                let four = compared(match has_level {
                    true => format!("vec4({})", [['-', '+'], ['+', '+'], ['+', '-'], ['-', '-']].map(texel).join(", ")),
                    false => call("Gather(0, ", &format!("around.corner.{part}"), ""),
                });
                let around = format!("let around = {function}_footprint({place}, own);");
                return format!("{start} {around} return blend({four}, around.weights);");
            }
            (_, true) => compared(format!("{}.xxxx", at_level(&place, "nearest"))),
            (_, false) => {
                let value = match operation.has("dx") {
                    true => call("SampleGrad(", &place, &format!(", {}, {}", widened("dx", "0"), widened("dy", "0"))),
                    false => at_level(&place, if operation.has("level") { "level" } else { "0" }),
                };
                completed(form.format, value)
            }
        };
        let is_vector = operation.result.as_ref().is_some_and(|it| it.starts_with("vec"));
        format!("{start} return {value}{};", if is_vector { "" } else { ".x" })
    }

    /// The statements of an operation on one element of each of its variables.
    fn statements(&mut self, operation: &Operation, Case { image: element, sampler, .. }: Case) -> String {
        let ElementForm::Image(form) = self.forms[element] else { return zero(operation) };
        let image = Image { element, info: ImageInfo::owning(self.variables, element), form };
        let rest = match (operation.kind, sampler) {
            (Kind::Size, _) => {
                let own = level_size(image.info.kind == ImageKind::D3, "u32(level)");
                let part = match image.info.kind {
                    ImageKind::D1 | ImageKind::TexelBuffer => "x",
                    ImageKind::D3 => "xyz",
                    _ => "xy",
                };
                format!("return {}.{part};", if operation.has("level") { &own } else { "size" })
            }
            (Kind::Levels, _) => "return size.w;".to_owned(),
            (Kind::Layers, _) => format!("return {};", layers(image.info)),
            (_, Some(sampler)) => self.sample(operation, image, sampler),
            (_, None) => self.by_texel(operation, image),
        };
        format!(
            "let size = {}; {rest}",
            self.variable(Role::Size(form.sized_as.unwrap_or(element)), "<uniform>", "vec4u")
        )
    }

    /// Adds the function for an operation.
    pub fn function(&mut self, name: &str, operation: &Operation) {
        let parts = [
            ("handle", "handle"),
            ("image_index", "min(u32(image_index), 0xffffu)"),
            ("sampler_index", "(min(u32(sampler_index), 0xffffu) << 16u)"),
        ];
        let key = Vec::from_iter(parts.into_iter().filter(|it| operation.has(it.0)).map(|it| it.1)).join(" | ");
        let body = match operation.cases[..] {
            [] => zero(operation),
            [only] if key.is_empty() => self.statements(operation, only),
            ref all => {
                let cases =
                    all.iter().map(|&it| format!("case {}u {{ {} }}\n", it.key, self.statements(operation, it)));
                format!("switch {key} {{ {} default {{}} }} {}", String::from_iter(cases), zero(operation))
            }
        };
        let parameters = String::from_iter(operation.parameters.iter().map(|(name, ty)| format!("{name}: {ty}, ")));
        let result = operation.result.as_ref().map_or(String::new(), |ty| format!("-> {ty}"));
        _ = writeln!(self.text, "fn {name}({parameters}) {result} {{ {body} }}");
    }
}

/// The statements that give the texel `at` of a level of the size `own`, as a sampler would along so many axes. `texel`
/// loads the one `within` the level.
fn nearest_texel((modes, border): ([AddressMode; 3], Border), axes: usize, texel: &str) -> String {
    let count = axes.max(2);
    let [repeats, mirrors, ends] = [AddressMode::Repeat, AddressMode::Mirror, AddressMode::Border].map(|wanted| {
        let each = (0..count).map(|axis| (axis < axes && modes[axis] == wanted).to_string());
        format!("vec{count}({})", Vec::from_iter(each).join(", "))
    });
    let (colour, alpha) = (u8::from(border == Border::White), u8::from(border != Border::Transparent));
    format!(
        "let n = vec{count}i(own); let turn = (at % (2 * n) + 2 * n) % (2 * n); let edge = min(max(at, 0 * n), n - 1);
        let within = vec{count}u(select(select(edge, turn % n, {repeats}), min(turn, 2 * n - 1 - turn), {mirrors}));
        return select({texel}, vec4(vec3({colour}), {alpha}), any({ends} & (at != edge)));"
    )
}

/// The statements of an atomic operation on an `element` of type `ty`, which leave what it held in `old`.
fn atomic_statements(operation: &Operation, name: &str, element: &str, ty: &str) -> String {
    let own = operation.parameters.iter().find(|it| it.0 == "value").map_or(ty, |it| &it.1);
    let exchange = |from: &str, to: &str| {
        format!("atomicCompareExchangeWeak(&{element}, bitcast<{ty}>({from}), bitcast<{ty}>({to}))")
    };
    let (before, value) = (format!("bitcast<{own}>(old)"), format!("bitcast<{ty}>(value)"));
    let new = match name {
        "Load" => return format!("old = atomicLoad(&{element});"),
        "Store" => return format!("atomicStore(&{element}, {value});"),
        "CompareExchangeWeak" => return format!("old = {}.old_value;", exchange("expected", "value")),
        "Add" if own == "f32" => format!("{before} + value"),
        "Min" | "Max" if own != ty => format!("{}({before}, value)", name.to_lowercase()),
        _ if operation.result.is_none() => return format!("atomic{name}(&{element}, {value});"),
        _ => return format!("old = atomic{name}(&{element}, {value});"),
    };
    let attempt = format!("let seen = {}; if seen.exchanged {{ break; }} old = seen.old_value;", exchange("old", &new));
    format!("old = atomicLoad(&{element}); loop {{ {attempt} }}")
}

/// The `@group` of the variables that it declares.
pub const GROUP: u32 = 0x7fff_0000;

/// Whether a word holds several of its texels, as only a buffer's can.
fn is_packed(form: TexelForm) -> bool {
    form.is_buffer && form.held_as.bytes() < 4
}

/// What a texture gives, with zeros and an alpha of one in the channels that `format` lacks. CUDA leaves those open.
fn completed(format: ImageFormat, value: String) -> String {
    match format.channels() {
        4 => value,
        own => format!("vec4({value}.{}, {}1)", &"rgb"[..own], "0, ".repeat(3 - own)),
    }
}

/// The statement for an element that is not there.
fn zero(operation: &Operation) -> String {
    operation.result.as_ref().map_or(String::new(), |ty| format!("return {ty}();"))
}

fn layers(info: &ImageInfo) -> &'static str {
    if info.kind == ImageKind::Cube { "size.z / 6u" } else { "size.z" }
}

fn level_size(is_volume: bool, level: &str) -> String {
    let shifts = if is_volume { "vec3(min(LEVEL, 31u))" } else { "vec3(vec2(min(LEVEL, 31u)), 0u)" };
    format!("max(size.xyz >> {}, vec3(1u))", shifts.replace("LEVEL", level))
}
