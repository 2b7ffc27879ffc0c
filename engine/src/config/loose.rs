//! Files of keys that describe no agent, for the commands that plugins add.

use super::check::Findings;
use super::{Check, Config, Invalid, Report};

impl Config {
    /// Every key, with its value as free text.
    pub fn pairs(&self) -> impl Iterator<Item = (&str, String)> {
        self.entries.iter().map(|(key, entry)| (key.as_str(), entry.decode(&entry.typed, false)))
    }

    /// Runs `build` on the keys below `prefix`, as the settings of something called `label`. There
    /// is a result only if the report has no error.
    pub fn check_with<T>(
        &self,
        prefix: &str,
        label: &str,
        build: impl FnOnce(&mut Check<'_>) -> Result<T, Invalid>,
    ) -> (Option<T>, Report) {
        let findings = Findings::default();
        let built = build(&mut Check::new(self, &findings, prefix.to_owned(), label.to_owned()));
        let report = findings.into_report(self);
        (built.ok().filter(|_| report.errors == 0), report)
    }
}
