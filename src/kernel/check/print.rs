//! Printing from a kernel: its formats, and the comments that ask for it in WGSL.

use std::fmt::Write;
use std::ops::Range;

use naga::{Scalar, ScalarKind};

use crate::kernel::tokens::line_comments;

/// The most characters that a width or a precision asks for.
const WIDEST: usize = 99;
const PREFIX: &str = "sinter_print_";

/// One conversion, such as `%8.3f` or `%v2u`.
#[derive(Clone, Debug)]
struct Conversion {
    flags: String,
    width: usize,
    precision: Option<usize>,
    components: usize,
    is_long: bool,
    letter: char,
}

/// A format, as pieces of text that have a conversion between each two.
#[derive(Clone, Debug)]
pub struct Print {
    pieces: Vec<String>,
    conversions: Vec<Conversion>,
}

/// The name of the empty function whose calls stand for one of a kernel's prints.
pub fn print_function(number: usize) -> String {
    format!("{PREFIX}{number}")
}

pub(super) fn print_number(function: &str) -> Option<usize> {
    function.strip_prefix(PREFIX)?.parse().ok()
}

/// Takes the characters that pass a test off the front of a text.
fn take<'a>(text: &mut &'a str, test: impl Fn(char) -> bool) -> &'a str {
    let (taken, rest) = text.split_at(text.find(|c| !test(c)).unwrap_or(text.len()));
    *text = rest;
    taken
}

fn skip(text: &mut &str, prefix: &str) -> bool {
    text.strip_prefix(prefix).map(|rest| *text = rest).is_some()
}

impl Conversion {
    /// Reads what follows a `%`, and gives the text after it too.
    fn read(mut text: &str) -> Option<(Self, &str)> {
        let number = |text: &mut &str| take(text, |c| c.is_ascii_digit()).parse().unwrap_or(0).min(WIDEST);
        let (flags, width) = (take(&mut text, |c| "-+ #0".contains(c)).to_owned(), number(&mut text));
        let precision = skip(&mut text, ".").then(|| number(&mut text));
        let components =
            if skip(&mut text, "v") { Some(number(&mut text)).filter(|it| (2..=4).contains(it))? } else { 1 };
        // Vulkan's own tools spell `%lu` as `%ul`.
        let (is_long, letter) = match skip(&mut text, "ul") {
            true => (true, 'u'),
            false => {
                let is_long = !take(&mut text, |c| c == 'l').is_empty();
                let letter = text.chars().next().filter(|&c| "diuoxXfFeEgG".contains(c))?;
                text = &text[1..];
                (is_long, letter)
            }
        };
        Some((Self { flags, width, precision, components, is_long, letter }, text))
    }

    fn is_for_floats(&self) -> bool {
        "fFeEgG".contains(self.letter)
    }

    /// The type that a value in WGSL is converted to.
    fn wgsl_type(&self) -> String {
        let scalar = match (self.letter, self.is_long) {
            _ if self.is_for_floats() => "f32",
            ('d' | 'i', false) => "i32",
            ('d' | 'i', true) => "i64",
            (_, false) => "u32",
            (_, true) => "u64",
        };
        if self.components == 1 { scalar.to_owned() } else { format!("vec{}<{scalar}>", self.components) }
    }

    /// The digits of a float that is not negative.
    fn digits(&self, value: f64) -> String {
        let precision = self.precision.unwrap_or(6);
        let scientific = |decimals: usize| {
            let text = format!("{value:.decimals$e}");
            let (mantissa, exponent) = text.split_once('e').expect("it is finite");
            (mantissa.to_owned(), exponent.parse::<i32>().expect("it is a number"))
        };
        let with_exponent = |mantissa: &str, exponent: i32| format!("{mantissa}e{exponent:+03}");
        let trimmed = |text: String| match text.contains('.') {
            true => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
            false => text,
        };
        match self.letter.to_ascii_lowercase() {
            _ if !value.is_finite() => if value.is_nan() { "nan" } else { "inf" }.to_owned(),
            'f' => format!("{value:.precision$}"),
            'e' => {
                let (mantissa, exponent) = scientific(precision);
                with_exponent(&mantissa, exponent)
            }
            _ => match scientific(precision.max(1) - 1) {
                (_, exponent) if (-4..precision.max(1) as i32).contains(&exponent) => {
                    trimmed(format!("{value:.0$}", (precision.max(1) as i32 - 1 - exponent) as usize))
                }
                (mantissa, exponent) => with_exponent(&trimmed(mantissa), exponent),
            },
        }
    }

    /// One scalar. A float has come as an `f32`, and is shown as a float whatever the letter.
    fn show(&self, scalar: Scalar, bits: u64) -> String {
        let signed = if scalar.width == 8 { bits as i64 } else { (bits as i32).into() };
        let float = match scalar.kind {
            ScalarKind::Float => Some(f32::from_bits(bits as u32).into()),
            ScalarKind::Sint => self.is_for_floats().then_some(signed as f64),
            _ => self.is_for_floats().then_some(bits as f64),
        };
        let (least, alternate) = (self.precision.unwrap_or(0), self.flags.contains('#') && bits != 0);
        let positive = ["+", " "].into_iter().find(|&flag| self.flags.contains(flag)).unwrap_or("");
        let (sign, digits) = match (float, self.letter) {
            (Some(it), _) => {
                (if it.is_sign_negative() && !it.is_nan() { "-" } else { positive }, self.digits(it.abs()))
            }
            (_, 'd' | 'i') => (if signed < 0 { "-" } else { positive }, format!("{:0least$}", signed.unsigned_abs())),
            (_, 'u') => ("", format!("{bits:0least$}")),
            (_, 'o') => (if alternate { "0" } else { "" }, format!("{bits:0least$o}")),
            _ => (if alternate { "0x" } else { "" }, format!("{bits:0least$x}")),
        };
        let (width, rest) = (self.width, self.width.saturating_sub(sign.len()));
        let text = match () {
            () if self.flags.contains('-') => format!("{sign}{digits:<rest$}"),
            () if self.flags.contains('0') => format!("{sign}{digits:0>rest$}"),
            () => format!("{:>width$}", format!("{sign}{digits}")),
        };
        if self.letter.is_ascii_uppercase() { text.to_ascii_uppercase() } else { text }
    }
}

impl Print {
    /// A `%` that starts no conversion stands for itself.
    pub fn new(mut format: &str) -> Self {
        let (mut print, mut piece) = (Self { pieces: Vec::new(), conversions: Vec::new() }, String::new());
        while let Some((before, after)) = format.split_once('%') {
            piece += before;
            format = match Conversion::read(after) {
                Some((conversion, rest)) => {
                    print.pieces.push(std::mem::take(&mut piece));
                    print.conversions.push(conversion);
                    rest
                }
                None => {
                    piece.push('%');
                    after.strip_prefix('%').unwrap_or(after)
                }
            };
        }
        print.pieces.push(piece + format.trim_end_matches(['\n', '\r']));
        print
    }

    /// Fills it in with `arguments`, each so many scalars of a type, from their words.
    pub(super) fn text(&self, arguments: &[(Scalar, u32)], words: &[u32]) -> String {
        let (mut text, mut words) = (self.pieces[0].clone(), words.iter().map(|&word| u64::from(word)));
        for (number, (conversion, piece)) in self.conversions.iter().zip(&self.pieces[1..]).enumerate() {
            let (scalar, count) = arguments.get(number).copied().unwrap_or((Scalar::U32, 0));
            let mut next = || words.next().unwrap_or(0);
            let show = |_| conversion.show(scalar, next() | if scalar.width == 8 { next() << 32 } else { 0 });
            text += &Vec::from_iter((0..count).map(show)).join(", ");
            text += piece;
        }
        text
    }
}

/// Splits `("format", a, b)` into the format and the arguments.
fn split_call(call: &str) -> Option<(String, Vec<&str>)> {
    let inside = call.trim().trim_end_matches(';').trim_end().strip_prefix('(')?.strip_suffix(')')?;
    let (mut characters, mut format) = (inside.trim_start().strip_prefix('"')?.chars(), String::new());
    loop {
        format.push(match characters.next()? {
            '"' => break,
            '\\' => match characters.next()? {
                'n' => '\n',
                't' => '\t',
                other => other,
            },
            other => other,
        });
    }
    let mut depth = 0;
    let mut arguments = characters.as_str().split(|c| {
        depth += i32::from("([".contains(c)) - i32::from(")]".contains(c));
        c == ',' && depth == 0
    });
    arguments.next()?.trim().is_empty().then(|| (format, arguments.filter(|it| !it.trim().is_empty()).collect()))
}

/// Turns each comment `// #printf("format", a, b)` into a call of an empty function, on the same line. Gives the new
/// source and the prints, or the place of a comment that is wrong and what is wrong with it.
pub fn with_print_calls(source: &str) -> Result<(String, Vec<Print>), (Range<usize>, String)> {
    let (mut text, mut functions, mut prints, mut copied) = (String::new(), String::new(), Vec::new(), 0);
    for (at, comment) in source.contains("#printf").then(|| line_comments(source)).into_iter().flatten() {
        let Some(call) = comment.trim_start().strip_prefix("#printf") else { continue };
        let place = at..at + "//".len() + comment.len();
        let Some((format, arguments)) = split_call(call) else {
            return Err((
                place,
                "this print cannot be read; write it on one line, as // #printf(\"x is %f\", x)".into(),
            ));
        };
        let (print, name) = (Print::new(&format), print_function(prints.len()));
        let (wanted, given) = (print.conversions.len(), arguments.len());
        if wanted != given {
            return Err((
                place,
                format!("the format has {wanted} conversions, and {given} values follow it; make them agree"),
            ));
        }
        let types = Vec::from_iter(print.conversions.iter().map(Conversion::wgsl_type));
        let values = String::from_iter(types.iter().zip(arguments).map(|(ty, value)| format!("{ty}({value}),")));
        let parameters = String::from_iter(types.iter().enumerate().map(|(number, ty)| format!("p{number}: {ty},")));
        _ = write!(text, "{}{name}({values});", &source[copied..at]);
        _ = write!(functions, "\nfn {name}({parameters}) {{}}");
        prints.push(print);
        copied = place.end;
    }
    Ok((text + &source[copied..] + &functions, prints))
}
