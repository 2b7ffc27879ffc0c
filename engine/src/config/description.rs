//! What may be shown of a component's part of the config.

use super::check::Check;
use super::report::{MASK, is_secret, mask};

/// A component's type and settings.
#[derive(Clone, Debug, Default)]
pub struct Description {
    /// The name of its plugin, whichever of its names the config uses.
    pub plugin: &'static str,
    /// Each key and its value. One that the plugin reads as a secret, or not at all, has none.
    settings: Vec<(String, Option<String>)>,
}

impl Description {
    /// The component must have been built.
    pub(super) fn of(check: &Check<'_>) -> Self {
        let (start, findings) = (format!("{}.", check.prefix), check.findings);
        let mut entries: Vec<_> = check.config.under(&start).collect();
        entries.sort_by_key(|(_, entry)| (entry.place.file, entry.order));
        let settings = entries.into_iter().map(|(key, entry)| {
            let is_shown = findings.is_read(key) && !findings.is_secret(key);
            let value =
                || findings.decoded.borrow().get(key).cloned().unwrap_or_else(|| entry.word());
            (key[start.len()..].to_owned(), is_shown.then(value))
        });
        Self { plugin: findings.plugin_at(&check.prefix), settings: settings.collect() }
    }

    /// The settings in the config's order, with secrets masked. `${...}` is left as it is, since
    /// secrets usually come that way.
    pub fn settings(&self) -> impl Iterator<Item = (&str, String)> {
        self.settings.iter().map(|(key, value)| {
            let shown = value.as_deref().filter(|_| !is_secret(&format!(".{key}")));
            (key.as_str(), shown.map_or_else(|| MASK.to_owned(), mask))
        })
    }
}
