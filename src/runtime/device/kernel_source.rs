//! What a kernel was made from. It is kept for the kernel's other forms, and for captures.

use crate::error::{Result, error};
use crate::kernel::{CudaArgument, CudaKernelDesc, CudaLanguage, KernelDesc};
use crate::reserve::{Reserve, try_list_of, try_list_of_ok};
use crate::runtime::manifest::{CudaSource, PASSINGS, Source, number_in, numbered};

const WHAT: &str = "a kernel's source";

pub struct KernelSource {
    pub code: Vec<u8>,
    pub settings: Source,
}

/// The descriptor of a kernel in any language.
pub enum AnyDesc<'a> {
    Portable(&'a KernelDesc<'a>),
    Cuda(&'a CudaKernelDesc<'a>),
}

fn copy_of(code: &[u8]) -> Result<Vec<u8>> {
    let mut copy = Vec::new();
    copy.room_for(code.len(), WHAT)?;
    copy.extend_from_slice(code);
    Ok(copy)
}

fn text_of(text: &str) -> Result<String> {
    Ok(String::from_utf8(copy_of(text.as_bytes())?).expect("it is a copy of text"))
}

impl KernelSource {
    pub fn of(&KernelDesc { label: _, wgsl, spirv, entry_point, constants, precise }: &KernelDesc<'_>) -> Result<Self> {
        let constants = try_list_of_ok(constants.iter().map(|&(name, value)| Ok((text_of(name)?, value))), WHAT)?;
        let (is_spirv, entry_point) = (!spirv.is_empty(), entry_point.map(str::to_owned));
        let code = copy_of(if is_spirv { spirv } else { wgsl.as_bytes() })?;
        Ok(Self { code, settings: Source::Portable { is_spirv, entry_point, constants, precise } })
    }

    pub fn of_cuda(desc: &CudaKernelDesc<'_>) -> Result<Self> {
        let &CudaKernelDesc { label: _, language, source, entry_point, arguments, options, block, shared_memory } =
            desc;
        let argument = |it: &CudaArgument<'_>| (it.name.to_owned(), number_in(&PASSINGS, it.passing), it.size);
        let settings = CudaSource {
            is_ptx: language == CudaLanguage::Ptx,
            entry_point: entry_point.to_owned(),
            arguments: arguments.iter().map(argument).collect(),
            options: try_list_of_ok(options.iter().map(|it| text_of(it)), WHAT)?,
            block,
            shared_memory,
        };
        Ok(Self { code: copy_of(source.as_bytes())?, settings: Source::Cuda(Box::new(settings)) })
    }

    /// As [`Self::with_desc`], for WGSL or SPIR-V.
    pub fn with_portable<T>(&self, label: &str, make: impl FnOnce(&KernelDesc<'_>) -> Result<T>) -> Result<T> {
        self.with_desc(label, |desc| match desc {
            AnyDesc::Portable(desc) => make(desc),
            AnyDesc::Cuda(_) => unreachable!("a CUDA kernel has one form"),
        })
    }

    /// Calls `make` with the descriptor of a kernel that has this source and a label.
    pub fn with_desc<T>(&self, label: &str, make: impl FnOnce(AnyDesc<'_>) -> Result<T>) -> Result<T> {
        let text = || {
            str::from_utf8(&self.code).map_err(|fault| error!(Kernel, "the source of {label:?} is no text: {fault}"))
        };
        match &self.settings {
            &Source::Portable { is_spirv, ref entry_point, ref constants, precise } => {
                let (wgsl, spirv) = if is_spirv { ("", &self.code[..]) } else { (text()?, &[][..]) };
                let constants = &try_list_of(constants.iter().map(|(name, value)| (name.as_str(), *value)), WHAT)?;
                let entry_point = entry_point.as_deref();
                make(AnyDesc::Portable(&KernelDesc { label, wgsl, spirv, entry_point, constants, precise }))
            }
            Source::Cuda(cuda) => {
                let CudaSource { is_ptx, ref entry_point, ref arguments, ref options, block, shared_memory } = **cuda;
                let arguments = arguments.iter().map(|&(ref name, passing, size)| {
                    Ok(CudaArgument { name, passing: *numbered(&PASSINGS, passing, "kind of argument")?, size })
                });
                make(AnyDesc::Cuda(&CudaKernelDesc {
                    label,
                    language: if is_ptx { CudaLanguage::Ptx } else { CudaLanguage::Cpp },
                    source: text()?,
                    entry_point,
                    arguments: &try_list_of_ok(arguments, WHAT)?,
                    options: &try_list_of(options.iter().map(String::as_str), WHAT)?,
                    block,
                    shared_memory,
                }))
            }
        }
    }
}
