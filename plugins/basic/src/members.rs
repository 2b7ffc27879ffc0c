//! Choosing among a source's channels or a group's sinks.

use flumen_engine::config::{Check, Invalid, did_you_mean};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How work is shared out.
#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Policy {
    #[default]
    RoundRobin,
    Random,
}

/// The indexes of the source's channels that `key` lists as `names`.
pub fn channel_indexes(
    check: &mut Check<'_>,
    key: &str,
    names: &[String],
) -> Result<Vec<usize>, Invalid> {
    let members = check.members().to_vec();
    let index = |name: &String| {
        members.iter().position(|member| member == name).ok_or_else(|| {
            let hint = did_you_mean(name, members.iter().map(String::as_str));
            check.error(key, format_args!("`{name}` is not one of the source's channels{hint}"))
        })
    };
    names.iter().map(index).collect()
}
