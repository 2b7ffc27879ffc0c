//! One scale for the levels of all loggers.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, PartialOrd)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub enum Level {
    Trace,
    Debug,
    Info,
    Notice,
    Warn,
    Error,
    Fatal,
    /// Above all levels, as in log4j. No event has it.
    Off,
}

/// Whose numbers for levels.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Numbering {
    Log4j,
    Python,
    Syslog,
    #[serde(alias = "bunyan")]
    Pino,
}

impl Level {
    /// The level of this name, in any letter case.
    #[inline]
    pub fn named(name: &[u8]) -> Option<Self> {
        let mut buffer = [0; "INFORMATIONAL".len()];
        let upper = buffer.get_mut(..name.len())?;
        upper.copy_from_slice(name);
        upper.make_ascii_uppercase();
        Some(match &*upper {
            b"TRACE" | b"FINEST" | b"FINER" | b"VERBOSE" => Self::Trace,
            b"DEBUG" | b"FINE" => Self::Debug,
            b"INFO" | b"INFORMATION" | b"INFORMATIONAL" => Self::Info,
            b"NOTICE" => Self::Notice,
            b"WARN" | b"WARNING" => Self::Warn,
            b"ERROR" | b"ERR" | b"SEVERE" => Self::Error,
            b"FATAL" | b"CRITICAL" | b"CRIT" | b"ALERT" | b"EMERG" | b"EMERGENCY" | b"PANIC" => {
                Self::Fatal
            }
            _ => return None,
        })
    }

    /// The level that `text` names or numbers.
    #[inline]
    pub fn read(text: &str, numbering: Numbering) -> Option<Self> {
        let text = text.trim_ascii();
        Self::named(text.as_bytes()).or_else(|| numbering.level(text.parse().ok()?))
    }
}

impl Numbering {
    /// The numbering that goes with a header or field. Only log4j's can be told by its size: 20 is
    /// Python's INFO and pino's DEBUG.
    pub fn usual_for(name: &str) -> Self {
        match name {
            "levelno" => Self::Python,
            "Severity" => Self::Syslog,
            _ => Self::Log4j,
        }
    }

    fn level(self, number: u32) -> Option<Level> {
        use Level::{Debug, Error, Fatal, Info, Notice, Trace, Warn};
        let step = match self {
            Self::Syslog => {
                let levels = [Fatal, Fatal, Fatal, Error, Warn, Notice, Info, Debug];
                return levels.get(number as usize).copied();
            }
            Self::Log4j if (5000..=50_000).contains(&number) => number / 10_000,
            Self::Python if number > 0 => number / 10,
            Self::Pino if number > 0 => (number / 10).saturating_sub(1),
            _ => return None,
        };
        Some([Trace, Debug, Info, Warn, Error, Fatal][step.min(5) as usize])
    }
}

impl TryFrom<String> for Level {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match &*name.to_ascii_uppercase() {
            "ALL" => Ok(Self::Trace),
            "OFF" => Ok(Self::Off),
            _ => Self::named(name.as_bytes()).ok_or(format!(
                "`{name}` is not a level such as TRACE, DEBUG, INFO, NOTICE, WARN, ERROR or FATAL"
            )),
        }
    }
}
