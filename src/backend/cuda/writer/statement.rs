//! Statements and control flow.
//!
//! `lanes`, where a function takes it, is the text of the set of lanes that run the statement together. It is
//! `None` inside code that has no subgroup operation.

use naga::{Barrier, Expression, Handle, Statement, SwitchCase, SwitchValue};

use super::Writer;
use super::subgroup::uses_subgroup;
use crate::error::{Result, bail};
use crate::kernel::suits_any_lanes;

/// A way to leave a statement other than by its end. The numbers are stored in a [`Scope::Meeting`]'s variable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Continue = 1,
    Break = 2,
    Return = 3,
}

impl Exit {
    pub fn of(statement: &Statement) -> Option<Self> {
        match statement {
            Statement::Continue => Some(Self::Continue),
            Statement::Break => Some(Self::Break),
            Statement::Return { .. } => Some(Self::Return),
            _ => None,
        }
    }
}

/// Something that an [`Exit`] may end at.
pub enum Scope {
    /// `continuing` starts at the label `next`.
    Loop {
        next: String,
    },
    Switch,
    /// Lanes that leave note how in the variable `exit`, and go to `label` first.
    Meeting {
        exit: String,
        label: String,
    },
}

impl Writer<'_> {
    /// Writes a block, without braces.
    pub(super) fn statements(&mut self, block: &[Statement], lanes: Option<&str>) -> Result<()> {
        match lanes.filter(|_| block.iter().any(uses_subgroup)) {
            Some(lanes) => self.statements_with_lanes(block, lanes),
            None => block.iter().try_for_each(|statement| self.statement(statement, None)),
        }
    }

    pub(super) fn statement(&mut self, statement: &Statement, lanes: Option<&str>) -> Result<()> {
        if self.has_to_wait { self.statement_before_the_wait(statement) } else { self.bare_statement(statement, lanes) }
    }

    pub(super) fn bare_statement(&mut self, statement: &Statement, lanes: Option<&str>) -> Result<()> {
        self.note_for_surfaces(statement);
        match *statement {
            Statement::Emit(ref range) => range.clone().try_for_each(|handle| self.emit(handle))?,
            Statement::Block(ref block) if suits_any_lanes(block) => {
                if self.has_to_wait {
                    self.wait_for_earlier();
                }
                self.braces("", |w| w.statements_with_lanes(block, "__activemask()"))?;
            }
            Statement::Block(ref block) => self.braces("", |w| w.statements(block, lanes))?,
            Statement::If { condition, ref accept, ref reject } => {
                let (taken, others) = lanes.map(|lanes| self.divide_lanes(lanes, condition)).unzip();
                // Only the first branch on a strip's test is the loop's own.
                let holds = self.strip_tests.get_mut(&condition).and_then(|it| it.holds.take());
                let condition = self.whole(condition);
                self.braces(format_args!("if ({condition}) "), |w| w.statements(accept, taken.as_deref()))?;
                if !reject.is_empty() {
                    self.braces("else ", |w| w.statements(reject, others.as_deref()))?;
                }
                if let Some(holds) = holds {
                    self.line(format_args!("__builtin_assume{holds};"));
                }
            }
            Statement::Switch { selector, ref cases } => self.switch(selector, cases, lanes)?,
            Statement::Loop { ref body, ref continuing, break_if } => self.repeat(body, continuing, break_if, lanes)?,
            Statement::Break => self.leave(Exit::Break),
            Statement::Continue => self.leave(Exit::Continue),
            Statement::Return { .. } => self.leave(Exit::Return),
            Statement::Store { pointer, value } => self.store(pointer, value),
            Statement::Atomic { pointer, fun, value, result } => self.atomic(pointer, fun, value, result),
            Statement::ImageStore { image, coordinate, array_index, value } => {
                self.store_texel(image, (coordinate, array_index), value);
            }
            Statement::ControlBarrier(barrier) if self.cluster > 1 => {
                self.fence_surfaces(barrier);
                self.cluster_barrier(barrier);
            }
            Statement::ControlBarrier(barrier) if barrier != Barrier::SUB_GROUP => {
                // The barrier orders global memory too, but only as its own workgroup sees it.
                let coherent = self.module.global_variables.iter().any(|(view, _)| self.is_coherent(view));
                if coherent && barrier.contains(Barrier::STORAGE) {
                    self.line("__threadfence();");
                } else {
                    self.fence_surfaces(barrier);
                }
                self.line("__syncthreads();");
            }
            Statement::MemoryBarrier(_) => self.line("__threadfence();"),
            Statement::WorkGroupUniformLoad { pointer, result } => {
                self.line("__syncthreads();");
                let parts = self.load(pointer, result);
                self.define(result, parts);
                self.line("__syncthreads();");
            }
            _ => match lanes {
                Some(lanes) => self.subgroup_operation(statement, lanes)?,
                None => bail!(Unsupported, "the CUDA back end cannot translate the statement {statement:?}"),
            },
        }
        Ok(())
    }

    pub(super) fn leave(&mut self, how: Exit) {
        let jump = self.scopes.iter().rev().find_map(|scope| match (scope, how) {
            (Scope::Meeting { exit, label }, _) => Some(format!("{exit} = {}; goto {label};", how as u8)),
            (Scope::Loop { next }, Exit::Continue) => Some(format!("goto {next};")),
            (Scope::Loop { .. } | Scope::Switch, Exit::Break) => Some("break;".into()),
            _ => None,
        });
        self.line(jump.as_deref().unwrap_or("return;"));
    }

    pub(super) fn within(&mut self, scope: Scope, inside: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.scopes.push(scope);
        inside(self)?;
        self.scopes.pop();
        Ok(())
    }

    fn switch(&mut self, selector: Handle<Expression>, cases: &[SwitchCase], lanes: Option<&str>) -> Result<()> {
        let selector = self.whole(selector);
        let lanes = lanes.map(|lanes| self.lanes_in_same_case(lanes, &selector, cases));
        let case = |w: &mut Self, case: &SwitchCase| {
            let head = case_value(case).map_or("default: ".into(), |value| format!("case {value}: "));
            w.braces(head, |w| {
                w.statements(&case.body, lanes.as_deref())?;
                if !case.fall_through {
                    w.line("break;");
                }
                Ok(())
            })
        };
        self.braces(format_args!("switch ({selector}) "), |w| {
            w.within(Scope::Switch, |w| cases.iter().try_for_each(|each| case(w, each)))
        })
    }
}

/// The literal that selects a case; `None` for the default.
pub fn case_value(case: &SwitchCase) -> Option<String> {
    match case.value {
        SwitchValue::I32(value) => Some(super::scalar::literal(naga::Literal::I32(value))),
        SwitchValue::U32(value) => Some(super::scalar::literal(naga::Literal::U32(value))),
        SwitchValue::Default => None,
    }
}
