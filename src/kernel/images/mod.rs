//! Images and samplers.
//!
//! When a kernel is parsed, its operations on images become calls of [functions] that work on ordinary bindings, each
//! with a [`Role`]. The analysis, the planner and lowering then treat texels as the elements of a buffer. Only sampling
//! stays an operation on a texture.
//!
//! Those functions convert formats, so a kernel has a *form* for each set of formats that it is bound to.

mod codec;
mod format;
mod functions;
mod layout;
mod operation;
mod variable;

use naga::compact::{KeepUnused, compact};
use naga::valid::Capabilities;
use naga::{
    Arena, Expression, Function, Handle, ImageClass, ImageDimension, Module, ScalarKind, Span, Statement, Type,
    TypeInner,
};
use rustc_hash::FxHashMap;

use super::blocks::{blocks_in_mut, each_statement, functions_mut};
use super::fault::with_causes;
use super::source::{Parsed, validate};
use super::{BindingInfo, buffer_arrays, function_of, interface};
use crate::error::{Result, bail, error};
pub use codec::scalar as scalar_name;
pub use format::{Encoding, ImageFormat};
pub use layout::*;
pub(super) use operation::{Case, Kind, Operation, Operations, type_name};
use operation::{Finder, Site, is_resource};
pub use variable::{ElementForm, ImageInfo, ImageKind, Role, TexelForm};

/// The features that a module may use until its operations on images have been replaced.
pub(super) const FEATURES: Capabilities = Capabilities::STORAGE_TEXTURE_16BIT_NORM_FORMATS
    .union(Capabilities::TEXTURE_ATOMIC)
    .union(Capabilities::TEXTURE_AND_SAMPLER_BINDING_ARRAY)
    .union(Capabilities::TEXTURE_AND_SAMPLER_BINDING_ARRAY_NON_UNIFORM_INDEXING)
    .union(Capabilities::STORAGE_TEXTURE_BINDING_ARRAY)
    .union(Capabilities::STORAGE_TEXTURE_BINDING_ARRAY_NON_UNIFORM_INDEXING);

/// Describes the images and samplers that a module declares. What the code does with them is not known yet.
pub(super) fn variables(module: &Module) -> Result<Vec<ImageInfo>> {
    let mut all = Vec::<ImageInfo>::new();
    for (variable, global) in module.global_variables.iter().filter(|it| is_resource(&module.types[it.1.ty].inner)) {
        let name = global.name.as_deref().unwrap_or_default();
        let (ty, count) = match module.types[global.ty].inner {
            TypeInner::BindingArray { base, size } => (base, Some(buffer_arrays::length(module, name, size)?)),
            _ => (global.ty, None),
        };
        let (kind, has_layers, class) = match module.types[ty].inner {
            TypeInner::Image { dim: ImageDimension::D1, arrayed, class } => (ImageKind::D1, arrayed, Some(class)),
            TypeInner::Image { dim: ImageDimension::D2, arrayed, class } => (ImageKind::D2, arrayed, Some(class)),
            TypeInner::Image { dim: ImageDimension::D3, class, .. } => (ImageKind::D3, false, Some(class)),
            TypeInner::Image { dim: ImageDimension::Cube, arrayed, class } => (ImageKind::Cube, arrayed, Some(class)),
            TypeInner::Sampler { .. } => (ImageKind::Sampler, false, None),
            _ => bail!(Unsupported, "`{name}` is an array of what sinter cannot bind; use buffers, images or samplers"),
        };
        let (scalar, format) = match class {
            Some(ImageClass::Sampled { kind, multi: false }) => (kind, None),
            Some(ImageClass::Depth { multi: false }) | None => (ScalarKind::Float, None),
            Some(ImageClass::Storage { format, .. }) => match ImageFormat::declared_as(format) {
                Some(format) => (format.kind(), Some(format)),
                None => bail!(Unsupported, "the image `{name}` has texels of 64-bit integers; use a buffer of those"),
            },
            Some(ImageClass::External) => bail!(Unsupported, "`{name}` is an external texture; make it a texture_2d"),
            Some(_) => bail!(Unsupported, "the image `{name}` is multisampled; resolve it, and bind the result"),
        };
        let slot = global.binding.map_or([0; 2], |it| [it.group, it.binding]);
        let info = ImageInfo::declare(&mut all, name, slot, kind, count)?;
        (info.has_layers, info.is_storage, info.format) = (has_layers, format.is_some(), format);
        (info.scalar, info.variable) = (scalar, Some(variable));
    }
    Ok(all)
}

/// Notes what an operation does with its variables.
fn note_use(variables: &mut [ImageInfo], operation: &Operation) {
    for &Case { image, sampler, .. } in &operation.cases {
        let (image, kind) = (&mut variables[ImageInfo::owner(variables, image)], operation.kind);
        image.reads |= matches!(kind, Kind::Load | Kind::Atomic(_) | Kind::Sample | Kind::Gather(_));
        image.writes |= matches!(kind, Kind::Store | Kind::Atomic(_));
        image.has_atomics |= matches!(kind, Kind::Atomic(_));
        image.is_sampled |= sampler.is_some();
        if let Some(sampler) = sampler {
            variables[ImageInfo::owner(variables, sampler)].compares |= operation.has("depth");
        }
    }
}

/// Replaces a kernel's operations on images. `forms` has one for each element of its variables, or is empty. If the
/// kernel `is_checked`, the code tells the checks of each texel that it reaches.
pub(super) fn replace_operations(parsed: &mut Parsed, forms: &[ElementForm], is_checked: bool) -> Result<()> {
    let Parsed { module, info, images, operations, bindings, .. } = parsed;
    let ids = Vec::from_iter(module.functions.iter().map(|it| Some(it.0)).chain([None]));
    let find = |&id| {
        let (function, info) = function_of(module, info, id);
        Finder { module, variables: images, function, info }.sites(operations)
    };
    let sites: Vec<Vec<Site>> = ids.iter().map(find).collect::<Result<_>>()?;
    let operations = operations.all();
    operations.iter().for_each(|operation| note_use(images, operation));

    let mut usual = Vec::new();
    for info in images.iter() {
        usual.resize(info.first, ElementForm::Absent);
        usual.extend(info.elements().map(|element| info.usual_form(element)));
    }
    let mut writer = functions::Writer::new(images, if forms.is_empty() { &usual } else { forms }, is_checked);
    (0..).zip(operations).for_each(|(number, operation)| writer.function(&Operations::name(number), operation));
    let (text, roles) = (writer.text, writer.roles);
    let added = naga::front::wgsl::parse_str(&text)
        .map_err(|fault| error!(Internal, "the code for its images is invalid: {}", fault.emit_to_string(&text)))?;
    let (callees, first) = prepend(module, added, images.iter().all(|it| it.variable.is_none()));
    let own = functions_mut(module).skip(first);
    for (function, sites) in own.zip(&sites) {
        let call = |site: &Site| (callees[&Operations::name(site.number)], site.arguments.clone());
        let is_image =
            |handle| images.iter().any(|it| it.variable.is_some_and(|it| Expression::GlobalVariable(it) == handle));
        // A name would keep an image in use.
        let root = |handle| function.expressions[super::root(function, handle)].clone();
        let names = function.named_expressions.iter().filter(|(handle, _)| !is_image(root(**handle)));
        function.named_expressions = names.map(|(&handle, name)| (handle, name.clone())).collect();
        operation::replace(&mut function.body, &mut function.expressions, &mut sites.iter().map(call));
    }
    compact(module, KeepUnused::No);
    *info = validate(module, Capabilities::all())
        .map_err(|fault| error!(Internal, "the code for its images is invalid: {}", with_causes(fault.as_inner())))?;

    let mut all = interface::bindings(module, info).into_iter();
    bindings.iter_mut().zip(&mut all).for_each(|(old, new)| old.variable = new.variable);
    bindings.extend(all.filter_map(|new| Some(in_role(roles[new.binding as usize]?, new, images))));
    Ok(())
}

/// One of the bindings that stand for images.
fn in_role(role: Role, plain: BindingInfo, images: &[ImageInfo]) -> BindingInfo {
    let element = role.element().unwrap_or(0);
    let info = ImageInfo::owning(images, element);
    let named = BindingInfo { name: info.name_of(element), group: info.group, binding: info.binding, role, ..plain };
    match role {
        Role::Size(_) => BindingInfo { name: format!("size of {}", named.name), by_value: true, ..named },
        // Without a view it is like no other binding, and so never shares a launch with one that writes its bytes.
        Role::Sampled(_) => BindingInfo { views: Vec::new(), ..named },
        Role::Texture { .. } => BindingInfo { name: format!("sampler of {}", named.name), reads: false, ..named },
        _ => named,
    }
}

/// Adds another module's variables to `module`, and its functions in front of those there. It has no constants. Gives
/// those functions by their names, and their number. Calls of a function that stands in for one of them go to that.
pub(super) fn prepend(
    module: &mut Module,
    mut added: Module,
    has_stand_ins: bool,
) -> (FxHashMap<String, Handle<Function>>, usize) {
    let mut types = Vec::<Handle<Type>>::new();
    for (_, ty) in added.types.iter() {
        let mut ty = ty.clone();
        match &mut ty.inner {
            TypeInner::Array { base, .. } | TypeInner::Pointer { base, .. } => *base = types[base.index()],
            TypeInner::Struct { members, .. } => members.iter_mut().for_each(|it| it.ty = types[it.ty.index()]),
            _ => {}
        }
        types.push(module.types.insert(ty, Span::UNDEFINED));
    }
    for (kind, ty) in &added.special_types.predeclared_types {
        module.special_types.predeclared_types.entry(kind.clone()).or_insert(types[ty.index()]);
    }
    let retype = |ty: &mut Handle<Type>| *ty = types[ty.index()];
    let mut globals = Vec::new();
    for (_, mut variable, _) in added.global_variables.drain() {
        retype(&mut variable.ty);
        globals.push(module.global_variables.append(variable, Span::UNDEFINED));
    }

    // The lines of that code are none of the user's.
    let (mut functions, mut names) = (Arena::new(), FxHashMap::default());
    for (handle, mut function, _) in added.functions.drain() {
        let parameters = function.arguments.iter_mut().map(|it| &mut it.ty);
        let locals = function.local_variables.iter_mut().map(|(_, it)| &mut it.ty);
        parameters.chain(locals).chain(function.result.as_mut().map(|it| &mut it.ty)).for_each(retype);
        for (_, mut expression, _) in std::mem::take(&mut function.expressions).drain() {
            match &mut expression {
                Expression::GlobalVariable(variable) => *variable = globals[variable.index()],
                Expression::ZeroValue(ty)
                | Expression::Compose { ty, .. }
                | Expression::Bitcast { ty, .. }
                | Expression::AtomicResult { ty, .. } => retype(ty),
                _ => {}
            }
            function.expressions.append(expression, Span::UNDEFINED);
        }
        forget_lines(&mut function.body);
        names.extend(function.name.clone().map(|name| (name, handle)));
        functions.append(function, Span::UNDEFINED);
    }
    let count = functions.len();
    let moved = Vec::from_iter(module.functions.drain().map(|(_, function, span)| {
        let real = function.name.as_ref().filter(|it| has_stand_ins && it.starts_with(Operations::PREFIX));
        let real = real.and_then(|name| names.get(name).copied());
        real.unwrap_or(functions.append(function, span))
    }));
    module.functions = functions;
    for Function { body, expressions, .. } in functions_mut(module).skip(count) {
        each_statement(body, &mut |statement| {
            if let Statement::Call { function, result, .. } = statement {
                *function = moved[function.index()];
                result.iter().for_each(|&result| expressions[result] = Expression::CallResult(*function));
            }
            Some(())
        });
    }
    (names, count)
}

fn forget_lines(block: &mut naga::Block) {
    for (statement, span) in block.span_iter_mut() {
        span.into_iter().for_each(|span| *span = Span::UNDEFINED);
        blocks_in_mut(statement).for_each(forget_lines);
    }
}
