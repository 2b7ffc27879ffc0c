//! The built-in ways to name rolled files.

use std::ops::Range;

use flumen_engine::config::{Check, Invalid, Seconds};
use flumen_engine::plugin::{NewFile, PathManager, Plugin};
use flumen_engine::time::{DatePattern, Zone};
use schemars::JsonSchema;
use serde::Deserialize;

const STAMP: &str = "yyyyMMddHHmmss";

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Common {
    /// The start of every name.
    #[serde(default)]
    prefix: String,
    /// The end of every name, after a dot.
    #[serde(default)]
    extension: String,
    /// The time zone of names, periods and the escapes in `sink.directory`.
    #[serde(default)]
    time_zone: Zone,
}

#[derive(Deserialize, JsonSchema)]
struct Stamped {
    /// The stamp, in Java's date letters. The default is `yyyyMMddHHmmss`.
    pattern: Option<DatePattern>,
    #[serde(rename = "+common")]
    common: Common,
}

/// `<start ms>-<n>`, from when the sink started. This is the default.
#[derive(Deserialize, JsonSchema)]
struct ByStart {
    #[serde(rename = "+common")]
    common: Common,
}

/// `<yyyyMMddHHmmss>-<n>`, from when each file is opened.
#[derive(Deserialize, JsonSchema)]
struct RollTime {
    #[serde(rename = "+stamped")]
    stamped: Stamped,
}

/// `<period start>-<n>`, rolled on the wall clock's boundaries.
///
/// A file holds only its own period's events: by their `timestamp` header, else by when the source
/// took them in.
#[derive(Deserialize, JsonSchema)]
struct Aligned {
    /// The length of a period, counted from local midnight, such as `2s`, `10m` or `1d`.
    #[serde(default = "Seconds::of::<3600>")]
    period: Seconds,
    #[serde(rename = "+stamped")]
    stamped: Stamped,
}

/// `ALIGNED` with a period of one hour.
#[derive(Deserialize, JsonSchema)]
struct Hourly {
    #[serde(rename = "+stamped")]
    stamped: Stamped,
}

/// `ALIGNED` with a period of one day.
#[derive(Deserialize, JsonSchema)]
struct Daily {
    #[serde(rename = "+stamped")]
    stamped: Stamped,
}

flumen_engine::register!(ByStart);
flumen_engine::register!(RollTime);
flumen_engine::register!(Aligned);
flumen_engine::register!(Hourly);
flumen_engine::register!(Daily);

type Built = Result<Box<dyn PathManager>, Invalid>;

impl Plugin for ByStart {
    type Kind = dyn PathManager;
    const NAMES: &[&str] =
        &["DEFAULT", "org.apache.flume.formatter.output.DefaultPathManager$Builder"];

    fn build(self, check: &mut Check<'_>) -> Built {
        Names { common: self.common, stamp: None, period: None }.checked(check)
    }
}

impl Plugin for RollTime {
    type Kind = dyn PathManager;
    const NAMES: &[&str] =
        &["ROLLTIME", "org.apache.flume.formatter.output.RollTimePathManager$Builder"];

    fn build(self, check: &mut Check<'_>) -> Built {
        self.stamped.build(None, check)
    }
}

impl Plugin for Aligned {
    type Kind = dyn PathManager;
    const NAMES: &[&str] = &["ALIGNED"];

    fn build(self, check: &mut Check<'_>) -> Built {
        if self.period.0.as_secs() == 0 {
            return Err(check.error("period", "it must be a second or more"));
        }
        self.stamped.build(Some(self.period), check)
    }
}

impl Plugin for Hourly {
    type Kind = dyn PathManager;
    const NAMES: &[&str] = &["HOURLY"];

    fn build(self, check: &mut Check<'_>) -> Built {
        self.stamped.build(Some(Seconds::of::<3600>()), check)
    }
}

impl Plugin for Daily {
    type Kind = dyn PathManager;
    const NAMES: &[&str] = &["DAILY"];

    fn build(self, check: &mut Check<'_>) -> Built {
        self.stamped.build(Some(Seconds::of::<86_400>()), check)
    }
}

impl Stamped {
    fn build(self, period: Option<Seconds>, check: &mut Check<'_>) -> Built {
        let stamp = self
            .pattern
            .map_or_else(|| DatePattern::new(STAMP), Ok)
            .map_err(|error| check.error("pattern", error))?;
        Names {
            common: self.common,
            stamp: Some(stamp),
            period: period.map(|period| period.0.as_millis() as i64),
        }
        .checked(check)
    }
}

struct Names {
    common: Common,
    /// `None` stands for the sink's start in milliseconds.
    stamp: Option<DatePattern>,
    period: Option<i64>,
}

impl Names {
    fn checked(self, check: &mut Check<'_>) -> Built {
        let sample = self.name(&NewFile { sink_started: 0, opened: 0, period_start: 0, number: 1 });
        if sample.contains(['/', '%']) {
            return Err(check.error("", format_args!("`{sample}` would be a file's name; folders and `%` escapes belong in `sink.directory`")));
        }
        Ok(Box::new(self))
    }
}

impl PathManager for Names {
    fn name(&self, file: &NewFile) -> String {
        let Common { prefix, extension, time_zone } = &self.common;
        let stamp = self.stamp.as_ref().map_or(file.sink_started.to_string(), |stamp| {
            stamp.format(time_zone.at(file.period_start))
        });
        let dot = if extension.is_empty() || extension.starts_with('.') { "" } else { "." };
        format!("{prefix}{stamp}-{}{dot}{extension}", file.number)
    }

    fn period(&self, time: i64) -> Option<Range<i64>> {
        Some(self.common.time_zone.period(time, self.period?))
    }

    fn zone(&self) -> Zone {
        self.common.time_zone
    }
}
