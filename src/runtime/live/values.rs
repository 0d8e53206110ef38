//! The values that a plan's parameters have. A submit changes them at once, and takes that back if it is refused.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::aliases::Aliases;
use super::template::{Declared, Kind, Template, Value};
use crate::error::{Result, bail};
use crate::plan::When;
use crate::runtime::exec::{Restless, unpack_counts};
use crate::runtime::residency::Storage;
use crate::runtime::submit::Change;

#[derive(Clone)]
pub struct Values {
    pub(super) template: Arc<Template>,
    /// One for each of its parameters, and a number that each change of that one makes new.
    pub(super) list: Vec<Value>,
    pub(super) stamps: Vec<u64>,
    clock: u64,
    /// Of all the values but the bytes.
    pub(super) hash: u64,
    pub(super) aliases: Aliases,
    /// The contents of [`Template::bytes`] as they are to be and as they are, and where they may differ.
    bytes: [Vec<u8>; 2],
    changed: Option<Range<usize>>,
    pub(super) restless: Restless,
    /// The values that have been replaced since the last submit.
    undo: Vec<(usize, Value)>,
}

fn hash(parameter: usize, value: &Value) -> u64 {
    FxBuildHasher.hash_one((parameter, value.key()))
}

impl Values {
    /// The values that the parameters were made with. Their bytes have yet to be written.
    pub(super) fn new(template: Arc<Template>) -> Result<Self> {
        let (count, size) = (template.parameters.len(), template.bytes.as_ref().map_or(0, |it| it.size as usize));
        let list = vec![Value::default(); count];
        let mut all = Self {
            hash: list.iter().enumerate().fold(0, |all, (parameter, value)| all ^ hash(parameter, value)),
            aliases: Aliases::new(&template, &list),
            template: template.clone(),
            list,
            stamps: vec![1; count],
            clock: 1,
            bytes: [vec![0; size], vec![0; size]],
            changed: None,
            restless: Restless::default(),
            undo: Vec::new(),
        };
        for parameter in 0..count {
            let declared = Declared::of(template.stand_in(parameter)).expect("it stands for one");
            all.put_bytes(parameter, &declared.bytes);
            all.put(parameter, all.current(parameter, &declared.value)?)?;
        }
        all.restless = Restless::default();
        Ok(all)
    }

    /// A value on its buffer as that is now.
    fn current(&self, parameter: usize, value: &Value) -> Result<Value> {
        let Some(storage) = value.storage.as_ref().filter(|it| it.is_retired()).map(Storage::current) else {
            return Ok(value.clone());
        };
        let ([offset, size], name) = (value.words, self.template.stand_in(parameter));
        let follows = value.is_open && self.template.parameters[parameter].kind == Kind::Range { may_shrink: true };
        let size = if follows { storage.size.saturating_sub(offset) } else { size };
        if offset + size > storage.size || size > name.size {
            bail!(
                Range,
                "{name} would have {size} bytes at offset {offset} of {storage}, which has been resized to {}, and it \
                 takes at most {}; give it another range",
                storage.size,
                name.size
            );
        }
        Ok(Value { storage: Some(storage), words: [offset, size], ..*value })
    }

    /// Gives a parameter a value of its kind and size. One that the frame does not use is passed over.
    #[inline]
    pub fn set(&mut self, stand_in: &Arc<Storage>, value: Value) -> Result<()> {
        self.template.find(stand_in).map_or(Ok(()), |parameter| self.put(parameter, value))
    }

    /// The same for bytes.
    #[inline]
    pub fn set_bytes(&mut self, stand_in: &Arc<Storage>, bytes: &[u8]) {
        self.template.find(stand_in).into_iter().for_each(|parameter| self.put_bytes(parameter, bytes));
    }

    #[inline]
    fn put(&mut self, parameter: usize, value: Value) -> Result<()> {
        self.template.check(parameter, &value)?;
        if self.template.parameters[parameter].kind == Kind::Counts {
            self.put_bytes(parameter, bytemuck::bytes_of(&unpack_counts(value.words)));
        }
        let old = &self.list[parameter];
        if (old.key(), old.is_open) != (value.key(), value.is_open) {
            let old = self.replace(parameter, value);
            self.undo.push((parameter, old));
        }
        Ok(())
    }

    #[inline]
    fn replace(&mut self, parameter: usize, new: Value) -> Value {
        let old = &self.list[parameter];
        self.hash ^= hash(parameter, old) ^ hash(parameter, &new);
        if new.storage.is_some() {
            self.aliases.moved(self.template.parameters[parameter].buffer, [old.key().0, new.key().0]);
        }
        self.clock += 1;
        self.stamps[parameter] = self.clock;
        std::mem::replace(&mut self.list[parameter], new)
    }

    #[inline]
    fn put_bytes(&mut self, parameter: usize, bytes: &[u8]) {
        let Some(start) = self.template.parameters[parameter].place.map(|place| place as usize) else { return };
        let own = &mut self.bytes[0][start..][..bytes.len()];
        if own != bytes {
            self.restless.add(own, bytes);
            own.copy_from_slice(bytes);
            let (end, known) = ((start + bytes.len()).next_multiple_of(4), self.changed.take());
            self.changed = Some(known.map_or(start..end, |it| it.start.min(start)..it.end.max(end)));
        }
    }

    /// Moves to a revision of the template.
    pub(super) fn revise(&mut self, template: Arc<Template>) {
        self.aliases = Aliases::new(&template, &self.list);
        self.template = template;
    }

    /// Puts the values on their buffers as those are now, and checks them all again.
    pub(super) fn refresh(&mut self) -> Result<()> {
        (0..self.list.len())
            .try_for_each(|parameter| self.put(parameter, self.current(parameter, &self.list[parameter])?))
    }

    /// Whether steps run that have this switch.
    pub(super) fn is_on(&self, when: When) -> bool {
        is_on(&self.template, &self.list, when)
    }

    pub(super) fn find_clashes(&mut self) {
        let (template, list) = (&*self.template, &self.list[..]);
        let is_used =
            |buffer: u32| template.usages[buffer as usize].switches.iter().any(|&it| is_on(template, list, it));
        self.aliases.look(template, list, is_used);
    }

    /// The write that gives the device the bytes that have changed.
    pub(super) fn write(&self) -> Option<Change<'_>> {
        let changed = self.changed.clone()?;
        Some((self.template.bytes.as_ref()?, changed.start as u64, &self.bytes[0][changed]))
    }

    /// Keeps the changes, once that write has been made, or else takes them back.
    pub(super) fn settle(&mut self, keeps: bool) {
        while let Some((parameter, old)) = self.undo.pop() {
            if !keeps {
                self.replace(parameter, old);
            }
        }
        if let Some(changed) = self.changed.take() {
            let [wanted, written] = &mut self.bytes;
            let (to, from) = if keeps { (written, wanted) } else { (wanted, written) };
            to[changed.clone()].copy_from_slice(&from[changed]);
        }
    }
}

fn is_on(template: &Template, values: &[Value], when: When) -> bool {
    let count = |buffer| values[template.parameter_at(buffer).expect("only a parameter switches")].words[0] as u32;
    template.frame.recording.switches_of(when).all(|switch| count(switch.parameter) > switch.turn)
}
