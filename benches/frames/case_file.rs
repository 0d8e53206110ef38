//! Loads what `engine-case` writes, which is a part of the JSON format of `tests/frames/README.md`.

use std::path::Path;

use serde_json::Value;

use crate::case::{Case, Expect, Grid, Range, Resource, Step, Submission, Variable, Write};

pub fn load(path: &Path) -> Result<Case, String> {
    let parse = || {
        let text = std::fs::read_to_string(path).map_err(|error| error.to_string())?;
        case(&serde_json::from_str(&text).map_err(|error| error.to_string())?)
    };
    parse().map_err(|error| format!("{}: {error}", path.display()))
}

fn case(json: &Value) -> Result<Case, String> {
    let mut case = Case::default();
    for (name, bytes) in each(&json["buffers"], |buffer| Ok((text(&buffer["name"])?, hex(&buffer["init"])?)))? {
        case.buffer(name, &bytes);
    }
    for (name, kernel) in entries(&json["kernels"]) {
        case.kernel(name, &each(&kernel["wgsl"], text)?.join("\n"));
    }
    case.steps = each(&json["steps"], |json| step(&case, json))?;
    case.submissions = each(&json["submissions"], |json| submission(&case, json))?;
    Ok(case)
}

fn step(case: &Case, json: &Value) -> Result<Step, String> {
    if let Some(name) = json.get("dispatch") {
        let kernel = case.kernels.iter().position(|kernel| kernel.name == *name);
        let kernel = kernel.ok_or_else(|| format!("no kernel is named {name}"))?;
        let grid = match json.get("indirect") {
            Some(counts) => Grid::Indirect(whole(case, counts)?),
            None => Grid::Direct(each(&json["groups"], word)?.try_into().map_err(|_| "groups needs 3 counts")?),
        };
        let bindings = entries(&json["bindings"])
            .map(|(variable, buffer)| Ok((Variable::Name(variable.clone()), Resource::Range(whole(case, buffer)?))));
        Ok(Step::Dispatch { kernel, grid, bindings: bindings.collect::<Result<_, String>>()? })
    } else if let Some(to) = json.get("fill") {
        Ok(Step::Fill { to: range(case, to)?, word: word(&json["word"])? })
    } else {
        Ok(Step::Read(range(case, &json["read"])?))
    }
}

fn whole(case: &Case, name: &Value) -> Result<Range, String> {
    let buffer = case.buffers.iter().position(|buffer| buffer.name == *name);
    let buffer = buffer.ok_or_else(|| format!("no buffer is named {name}"))?;
    Ok(Range { buffer, offset: 0, size: case.buffers[buffer].size })
}

fn range(case: &Case, json: &Value) -> Result<Range, String> {
    Ok(whole(case, &json[0])?.part(word(&json[1])?.into(), word(&json[2])?.into()))
}

fn submission(case: &Case, json: &Value) -> Result<Submission, String> {
    let writes = each(&json["writes"], |write| {
        let buffer = whole(case, &write["buffer"])?.buffer;
        Ok(Write { buffer, offset: word(&write["offset"])?.into(), data: hex(&write["data"])? })
    })?;
    let expect = each(&json["expect"], |expect| match expect.get("words") {
        Some(words) => Ok(Expect::Bytes(each(words, word)?.into_iter().flat_map(u32::to_le_bytes).collect())),
        None => {
            Ok(Expect::Floats { values: each(&expect["floats"], number)?, tolerance: number(&expect["tolerance"])? })
        }
    })?;
    Ok(Submission { writes, expect })
}

fn each<'a, T>(json: &'a Value, parse: impl Fn(&'a Value) -> Result<T, String>) -> Result<Vec<T>, String> {
    json.as_array().ok_or_else(|| format!("expected a list, found {json}"))?.iter().map(parse).collect()
}

fn entries(json: &Value) -> impl Iterator<Item = (&String, &Value)> {
    json.as_object().into_iter().flatten()
}

fn text(json: &Value) -> Result<&str, String> {
    json.as_str().ok_or_else(|| format!("expected a string, found {json}"))
}

fn hex(json: &Value) -> Result<Vec<u8>, String> {
    let digits = text(json)?;
    let byte = |at: usize| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
    (0..digits.len()).step_by(2).map(|at| byte(at).ok_or_else(|| format!("no hex byte at digit {at}"))).collect()
}

fn number(json: &Value) -> Result<f64, String> {
    json.as_f64().ok_or_else(|| format!("expected a number, found {json}"))
}

fn word(json: &Value) -> Result<u32, String> {
    json.as_u64().and_then(|it| it.try_into().ok()).ok_or_else(|| format!("expected a word, found {json}"))
}
