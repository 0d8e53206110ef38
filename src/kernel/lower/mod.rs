//! Lowering: from a recipe to a program, on naga IR, for both back ends.
//!
//! Each stage's kernel is inlined into a shell that supplies its ids and its bound ranges from a row of numbers. Each
//! buffer access becomes a base from that row, a byte offset and a bounds check. [`Program`] describes the result.

mod arithmetic;
mod atomics;
mod blocks;
mod bools;
mod buffer;
mod builder;
mod cell;
mod choice;
mod cluster;
mod combine;
mod divide;
mod expression;
mod floats;
mod halo;
mod ids;
mod images;
mod import;
mod invocations;
mod keep;
mod launch;
mod lavapipe;
mod lockstep;
mod memref;
mod parallel;
mod reductions;
mod split;
mod stage;
mod statement;
mod table;
mod unroll;
mod unused;
mod views;
mod walk;
mod workgroup;
#[cfg(any(windows, target_vendor = "apple", test, debug_assertions))]
pub mod writers;

use naga::valid::Capabilities;
use naga::{AddressSpace, EntryPoint, MemoryDecorations, ShaderStage, StorageAccess, TypeInner};

use super::fault::with_causes;
use super::source::validate;
use super::{AtomicRewrites, Program, Recipe, Target, limits, native};
use crate::error::{Result, bail, error};
pub(super) use builder::{Builder, Emit, Expr};
pub use divide::divisor_words;

pub fn lower(recipe: &Recipe, target: &Target) -> Result<Program> {
    if let Some(code) = &recipe.body.stages[0].kernel.native {
        return native::lower(code, recipe, target);
    }
    recipe.verify().map_err(|fault| error!(Internal, "in this schedule, {fault}:\n{recipe}"))?;
    limits::require_memory_to_lower(recipe.body.stages.iter().map(|stage| &stage.kernel.summary))?;
    let launch::Launch { mut b, views, layout, .. } = launch::Launch::build(recipe, target);
    unused::drop_unused_reads(&mut b);
    let combined = combine::combine(&mut b, target, recipe.body.threads, recipe.body.stages.len());
    let native_adds = b.atomics.values().filter(|site| site.is_native_add).count() as u32;
    if target.loop_limit.is_some() {
        lavapipe::adapt(&mut b, views.windows.len() as u32 + 1, recipe.body.threads.iter().product())?;
    }
    if recipe.body.memrefs.iter().any(|memref| memref.written && memref.surface.is_some()) {
        images::widen_barriers(&mut b.block);
    }
    let (mut module, mut function) = (b.module, b.function);
    function.body = b.block;
    module.entry_points.push(EntryPoint {
        name: "main".to_owned(),
        stage: ShaderStage::Compute,
        early_depth_test: None,
        workgroup_size: recipe.body.threads,
        workgroup_size_overrides: None,
        function,
        mesh_info: None,
        task_payload: None,
        incoming_ray_payload: None,
    });

    // Any binding may share a view with a coherent one.
    let variables = recipe.body.stages.iter().flat_map(|stage| stage.kernel.module.global_variables.iter());
    let decorations: MemoryDecorations = variables.map(|(_, variable)| variable.memory_decorations).collect();
    for (_, view) in module.global_variables.iter_mut() {
        if matches!(view.space, AddressSpace::Storage { access } if access.contains(StorageAccess::STORE)) {
            view.memory_decorations = decorations;
            let window = view.binding.and_then(|it| views.windows.get(it.binding as usize - 1));
            if window.is_some_and(|&it| recipe.body.hands_over(it)) {
                view.memory_decorations |= MemoryDecorations::COHERENT;
            }
        }
    }

    let (param_words, view_count) =
        (layout.param_words(recipe) as u32, (views.windows.len() - views.resources.len()) as u32);
    if view_count > target.max_views || param_words > target.max_params {
        bail!(
            Unsupported,
            "its bindings need {view_count} storage buffers and {param_words} words of parameters, but the device \
             allows {} and {}; bind ranges of fewer buffers",
            target.max_views,
            target.max_params
        );
    }
    let images =
        views.resources.keys().filter(|(_, ty)| matches!(module.types[*ty].inner, TypeInner::Image { .. })).count();
    if images > target.max_images as usize {
        bail!(Unsupported, "it needs {images} images at once, but the device allows {}; bind fewer", target.max_images);
    }
    let info = validate(&module, Capabilities::all())
        .map_err(|fault| error!(Internal, "lowering gave invalid code: {}", with_causes(fault.as_inner())))?;
    Ok(Program {
        module,
        info,
        native: None,
        label: recipe.body.label(),
        overlapped: recipe.overlapped,
        cluster: recipe.body.cluster(),
        precise: recipe.body.stages.iter().any(|stage| stage.kernel.precise),
        has_coherent_kernel: decorations.contains(MemoryDecorations::COHERENT),
        approximate: b.approximate,
        bounded_loops: b.bounded_loops,
        atomic_rewrites: AtomicRewrites { native_adds, ..combined },
        param_words,
        view_windows: views.windows,
    })
}
