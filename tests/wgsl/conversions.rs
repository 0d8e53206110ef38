//! Value conversions, `bitcast`, and the packing of floats.

use crate::integers;
use crate::number::{F16, F32, F64, I16, I32, I64, Type, U16, U32, U64, ulps};
use crate::support::has;
use crate::table::{Table, rows};

const INTEGERS: [Type; 6] = [I16, U16, I32, U32, I64, U64];
const FLOATS: [Type; 3] = [F16, F32, F64];

/// The widest integer that the device has, to hold results of any type.
fn widest() -> Type {
    if has(I64.features()) { I64 } else { I32 }
}

#[test]
fn floats_saturate_to_integers() {
    for from in FLOATS {
        let limits = [15, 16, 31, 32, 63, 64, 100].map(|power| 2f64.powi(power));
        let around = limits.into_iter().flat_map(|x| [x, -x, x - from.ulp(x) / 2.0]);
        let edges = [0.0, 0.9, -0.9, 1.5, -2.5, 65504.0, -65504.0].into_iter().chain(around);
        let edges: Vec<_> = edges.map(|x| from.round(x)).filter(|x| x.is_finite()).collect();
        let operands = rows(&edges, |rng| from.round((rng.f64() - 0.5) * 1e5));
        let mut t = Table::new(from, widest(), operands);
        for to in t.enable(&INTEGERS) {
            t.each(&format!("$Out(${}(a))", to.name), move |a, _, _| {
                // The bound is the greatest float that the integer type holds.
                let mut high = from.round(to.max() as f64);
                if high as i128 > to.max() {
                    high = from.float(from.float_bits(high) - 1);
                }
                (a.min(high) as i128).max(to.min())
            });
        }
        t.check();
    }
}

#[test]
fn integers_wrap_to_integers_and_round_to_floats() {
    for from in INTEGERS {
        let mut t = Table::new(from, widest(), integers::operands(from));
        for to in t.enable(&INTEGERS) {
            t.each(&format!("$Out(${}(a))", to.name), move |a, _, _| to.wrap(a));
        }
        t.check();
    }
    for (from, to) in INTEGERS.into_iter().flat_map(|from| FLOATS.map(|to| (from, to))) {
        let mut t = Table::new(from, to, integers::operands(from));
        t.each("$Out(a)", |a, _, _| ulps(a as f64, 1.0));
        t.check();
    }
}

#[test]
fn floats_round_to_floats() {
    for (from, to) in [(F32, F16), (F16, F32), (F32, F64), (F64, F32), (F64, F16), (F16, F64)] {
        let operands = rows(&[0.0, 1.0, -65000.0, 0.1].map(|x| from.round(x)), |rng| from.round(rng.f64() * 9.0 + 0.1));
        let mut t = Table::new(from, to, operands);
        t.each("$Out(a)", |a, _, _| a);
        t.check();
    }
}

#[test]
fn bitcasts_keep_the_order_of_bytes() {
    // No half of these words is a subnormal, an infinity or a NaN, which a float need not carry.
    let operands = rows(&[], |rng| i128::from(rng.u32(..) & 0xbfff_bfff | 0x2000_2000));
    let mut t = Table::new(U32, U32, operands);
    t.each("bitcast<$u32>(bitcast<$i32>(a) >> $u32(1u))", |a, _, _| I32.wrap(a) >> 1);
    t.each("bitcast<$u32>(-bitcast<$f32>(a))", |a, _, _| a ^ 1 << 31);
    t.each("bitcast<$u32>(bitcast<$i32>(-bitcast<$f32>(bitcast<$i32>(a))))", |a, _, _| a ^ 1 << 31);
    let present = t.enable(&[F16, I16, I64, F64]);
    if present.contains(&F16) {
        t.scalar("bitcast<u32>(bitcast<vec2h>(a.x) * vec2h(-1, 1))", |[a, ..]| a[0] ^ 1 << 15);
        t.scalar("bitcast<u32>(bitcast<f32>(bitcast<vec2h>(a.x).yx))", |[a, ..]| a[0] << 16 | a[0] >> 16);
        t.vector("bitcast<vec2u>(bitcast<vec4h>(a.xy).yzwx)", 2, |[a, ..]| {
            vec![a[1] << 16 | a[0] >> 16, a[0] << 16 | a[1] >> 16]
        });
    }
    if present.contains(&F16) && present.contains(&I16) {
        t.each("$Out(bitcast<$u16>(-bitcast<$f16>($i16(a))))", |a, _, _| U16.wrap(a) ^ 1 << 15);
    }
    if present.contains(&F64) && present.contains(&I64) {
        t.each("$Out(bitcast<$u64>(-bitcast<$f64>($u64(a) << $u32(32u))) >> $u32(32u))", |a, _, _| a ^ 1 << 31);
    }
    t.check();
}

#[test]
fn floats_pack() {
    // Multiples of 1/64 scale exactly, and a half is left out because drivers round its tie either way.
    let operands = rows(&[0.0, 1.0, -1.0, 3.0, -3.0], |rng| f64::from(rng.i32(-40..40) * 2 + 1) / 64.0);
    let pack = |v: &[f64], low: f64, scale: f64| {
        let field = |x: f64| (0.5 + scale * x.clamp(low, 1.0)).floor() as i128 & ((1 << (32 / v.len())) - 1);
        v.iter().rev().fold(0, |word, &x| word << (32 / v.len()) | field(x))
    };
    let mut t = Table::new(F32, U32, operands.clone());
    t.scalar("pack4x8unorm(a)", move |[a, ..]| pack(a, 0.0, 255.0));
    t.scalar("pack4x8snorm(a)", move |[a, ..]| pack(a, -1.0, 127.0));
    t.scalar("pack2x16unorm(a.xy)", move |[a, ..]| pack(&a[..2], 0.0, 65535.0));
    t.scalar("pack2x16snorm(a.xy)", move |[a, ..]| pack(&a[..2], -1.0, 32767.0));
    t.scalar("pack2x16float(a.xy)", |[a, ..]| i128::from(F16.float_bits(a[1]) << 16 | F16.float_bits(a[0])));
    t.check();

    // The small step is lost in half precision, whichever way the driver rounds.
    let mut t = Table::new(F32, F32, operands);
    t.each("quantizeToF16(a)", |a, _, _| a);
    t.each("$Out(quantizeToF16(a * 1.0001) == a * 1.0001)", |a, _, _| f64::from(u8::from(a == 0.0)));
    t.check();
}

#[test]
fn floats_unpack() {
    let mut t = Table::new(U32, F32, integers::operands(U32));
    for (name, ty, scale) in [
        ("unpack4x8unorm", Type { bits: 8, ..U32 }, 255.0),
        ("unpack4x8snorm", Type { bits: 8, ..I32 }, 127.0),
        ("unpack2x16unorm", U16, 65535.0),
        ("unpack2x16snorm", I16, 32767.0),
    ] {
        t.vector(&format!("{name}(a.x)"), 32 / ty.bits as usize, move |[a, ..]| {
            let field = |shift| ulps((ty.wrap(a[0] >> shift) as f64 / scale).max(-1.0), 3.0);
            (0..32).step_by(ty.bits as usize).map(field).collect()
        });
    }
    t.vector("unpack2x16float(a.x)", 2, |[a, ..]| {
        let halves = [a[0], a[0] >> 16].map(|bits| F16.float(bits as u64));
        halves.map(|x| (x.abs() >= F16.normal_range()[0]).then_some(x)).to_vec()
    });
    t.check();
}
