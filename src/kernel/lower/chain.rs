//! A chain: each invocation runs every stage in turn, and keeps its own elements in registers between them.
//! A kernel that is not fused is a chain of one.

use naga::{BinaryOperator as Op, Statement};

use super::builder::{Emit, Expr};
use super::ids::Ids;
use super::launch::Launch;
use super::port::Words;
use crate::kernel::{Home, RepeatedCount};

/// Fewer stages than this wait for memory for longer than all their checks take.
const WORTH_TWO_COPIES: usize = 4;

impl Launch<'_> {
    pub fn chain(&mut self, groups: [Expr; 3], group: [Expr; 3]) {
        let (body, size) = (&self.recipe.body, self.recipe.body.workgroup_size());
        let ids = Ids::in_group(&mut self.b, groups, group, size);
        let mut usual = self.layout.counts_agree.map(|word| self.b.binary_u32(Op::NotEqual, self.row[word], 0));
        for (number, port) in body.ports.iter().enumerate() {
            let preloaded = match port.home {
                Home::Registers { preloaded, .. } => Some(preloaded),
                Home::Local { .. } => None,
                _ => continue,
            };
            let index = match self.layout.ports[number].index {
                None => self.b.mul_add(ids.group[0], size[0], ids.local[0]),
                Some(word) => ids.local.iter().chain(&ids.group).zip(&self.row[word + 1..]).fold(
                    self.row[word],
                    |sum, (&id, &factor)| {
                        let product = self.b.binary(Op::Multiply, id, factor);
                        self.b.binary(Op::Add, sum, product)
                    },
                ),
            };
            let inside = self.ports[number].cache(&mut self.b, &mut self.views, index, preloaded);
            usual = Some(self.b.and(usual, inside));
        }
        // A long chain is mostly checks, unless the compiler can tell that they are all the same. So it has a second
        // copy for the invocations whose elements are all in bounds, in which equal counts are one value.
        let may_branch =
            body.stages.len() >= WORTH_TWO_COPIES && !body.stages.iter().any(|stage| stage.kernel.synchronizes());
        match usual.filter(|_| may_branch) {
            None => self.all_stages(&ids),
            Some(condition) => {
                let (reject, ()) = self.nested(|this| this.all_stages(&ids));
                self.assume_the_usual();
                let (accept, ()) = self.nested(|this| this.all_stages(&ids));
                self.b.push(Statement::If { condition, accept, reject });
            }
        }
        self.ports.iter().for_each(|port| port.write_back(&mut self.b, &mut self.views));
    }

    fn all_stages(&mut self, ids: &Ids) {
        self.hoisted.values.clear();
        (0..self.recipe.body.stages.len()).for_each(|stage| self.with_uniforms(|this| this.stage(stage, ids)));
    }

    fn assume_the_usual(&mut self) {
        for port in &mut self.ports {
            port.checked &= !matches!(port.words, Words::Cached(_));
        }
        for &RepeatedCount { port, first, word } in &self.recipe.body.repeated_counts {
            if let Words::Values(words) = &mut self.ports[usize::from(port)].words {
                words[usize::from(word)] = self.row[self.layout.ports[usize::from(first)].address + usize::from(word)];
            }
        }
    }
}
