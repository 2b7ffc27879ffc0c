//! What becomes of an event that an interceptor cannot read.

use flumen_engine::config::Check;
use flumen_engine::{Batch, EventMut, Refusals, Reporter, Verdict};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    Keep,
    Drop,
    DeadLetter,
}

impl OnFailure {
    pub fn keep() -> Self {
        Self::Keep
    }

    pub fn dead_letter() -> Self {
        Self::DeadLetter
    }
}

/// Why an event could not be read. It quotes nothing of the event, since it is logged.
pub type Cause = &'static str;

pub const TOO_MUCH_BACKTRACKING: Cause = "the regex needs too much backtracking on this text";

/// An [`OnFailure`] at work.
pub struct Policy {
    on_failure: OnFailure,
    reporter: Reporter,
}

impl Policy {
    pub fn new(on_failure: OnFailure, check: &Check<'_>) -> Self {
        Self { on_failure, reporter: check.reporter() }
    }

    /// Runs `edit` on each event. Where it fails, it must have left the event as it was.
    #[inline]
    pub fn edit(
        &self,
        batch: &mut Batch,
        mut edit: impl FnMut(&mut EventMut<'_, '_>) -> Result<(), Cause>,
    ) -> Refusals {
        let mut kept = None;
        let refused = batch.edit(|event| match (edit(event), self.on_failure) {
            (Ok(()), _) => Verdict::Keep,
            (Err(cause), OnFailure::Keep) => {
                kept = Some(cause);
                Verdict::Keep
            }
            (Err(_), OnFailure::Drop) => Verdict::Drop,
            (Err(cause), OnFailure::DeadLetter) => Verdict::Refuse(cause.to_owned()),
        });
        if let Some(cause) = kept {
            self.reporter.report(format_args!("some events go on unchanged: {cause}"));
        }
        refused
    }
}
