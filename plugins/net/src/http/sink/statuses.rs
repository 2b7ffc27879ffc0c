//! What each answer means.

use std::collections::BTreeMap;

use flumen_engine::config::{Check, Invalid, yes};
use reqwest::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Statuses {
    /// Whether a status, as in `rollback.404`, or a class, as in `rollback.4XX`, has the events sent
    /// again. If not, they become dead letters, unless it is 2xx.
    #[serde(default)]
    rollback: BTreeMap<String, bool>,
    /// With false, events become dead letters at every failing status that `rollback` does not name.
    #[serde(default = "yes")]
    default_rollback: bool,
}

#[derive(Debug, PartialEq)]
pub enum Meaning {
    Stored,
    Again,
    /// The server will never take some event of the request.
    BadEvent,
    /// The config gives up on the whole request.
    GivenUp,
}

impl Statuses {
    pub fn checked(mut self, check: &mut Check<'_>) -> Result<Self, Invalid> {
        for (key, again) in std::mem::take(&mut self.rollback) {
            let status = key.to_uppercase();
            if StatusCode::try_from(status.replace("XX", "00").as_str()).is_err() {
                let problem = "it names neither a status such as 404 nor a class such as 4XX";
                return Err(check.error(&format!("rollback.{key}"), problem));
            }
            self.rollback.insert(status, again);
        }
        Ok(self)
    }

    pub fn meaning(&self, status: StatusCode) -> Meaning {
        let class = || self.rollback.get(&format!("{}XX", status.as_u16() / 100));
        match self.rollback.get(status.as_str()).or_else(class) {
            Some(true) => Meaning::Again,
            _ if status.is_success() => Meaning::Stored,
            _ if [400, 409, 413, 422].contains(&status.as_u16()) => Meaning::BadEvent,
            None if self.default_rollback => Meaning::Again,
            _ => Meaning::GivenUp,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Meaning::{Again, BadEvent, GivenUp, Stored};
    use super::*;

    #[test]
    fn a_status_goes_before_its_class_and_that_before_the_default() {
        let meanings = |settings| {
            let checked = |check: &mut Check<'_>| check.settings::<Statuses>()?.checked(check);
            let statuses = flumen_engine::testkit::checked(settings, checked).unwrap();
            [204, 302, 400, 404, 429, 500].map(|code| statuses.meaning(code.try_into().unwrap()))
        };
        assert_eq!(meanings(""), [Stored, Again, BadEvent, Again, Again, Again]);
        assert_eq!(
            meanings("rollback.4xx = false\nrollback.429 = true"),
            [Stored, Again, BadEvent, GivenUp, Again, Again]
        );
        assert_eq!(
            meanings("defaultRollback = false\nrollback.4XX = true"),
            [Stored, GivenUp, Again, Again, Again, GivenUp]
        );
    }
}
