//! From text to a checked plan.
//!
//! Properties and YAML both become a [`Config`]: one tree of keys that know their lines. Checking
//! gives each component's keys to its plugin through a [`Check`], and yields a [`Plan`] and a
//! [`Report`] of every problem. None of this touches the network or creates a file.

mod check;
mod convert;
mod description;
mod deserialize;
mod guarantee;
mod loose;
mod plan;
mod properties;
mod report;
mod substitute;
#[cfg(test)]
mod tests;
mod tree;
mod unread;
mod values;
mod wiring;
mod yaml;

pub use check::{Check, Invalid};
pub use description::Description;
pub use plan::Plan;
pub use report::{Report, did_you_mean};
pub use tree::Config;
pub use values::{
    ByteSize, Millis, PathRegex, RegexText, Seconds, Secret, TemplateText, Text, count, yes,
};

pub(crate) use plan::{ChannelPlan, SinkPlan, SourcePlan};
pub(crate) use report::without_url_passwords;
