//! Warnings about the keys that have no effect.

use std::collections::{BTreeMap, BTreeSet};

use super::check::Findings;
use super::report::Problem;
use super::tree::{Config, Entry};

/// Keys that belong to no component are compared with every known key, so only this many get a hint.
const MOST_STRAY_HINTS: usize = 50;

/// An agent whose components have all been built.
pub struct Unread<'a> {
    pub config: &'a Config,
    pub findings: &'a Findings,
    pub agent: &'a str,
    pub agents: &'a [&'a str],
    /// The declared names, by the key of their list.
    pub lists: &'a BTreeMap<&'static str, Vec<String>>,
}

impl Unread<'_> {
    pub fn report(&self) {
        let warn = |place, message| self.findings.add(Problem::warning(Some(place), message));
        for (key, earlier, later) in &self.config.overridden {
            if !self.is_of_another_agent(key) {
                warn(
                    *earlier,
                    format!("line {} sets `{key}` again, so this is ignored", later.line),
                );
            }
        }
        let (read, unread): (Vec<_>, _) = self
            .config
            .entries
            .iter()
            .partition(|(key, _)| self.findings.is_read(key) || self.is_of_another_agent(key));
        let lines_in_use: BTreeSet<_> = read.iter().map(|(_, entry)| entry.place).collect();
        let mut hints_left = MOST_STRAY_HINTS;
        for (key, entry) in unread {
            // A YAML anchor outside any agent is used where an alias stands for it.
            let is_anchored = !key.starts_with(&format!("{}.", self.agent))
                && lines_in_use.contains(&entry.place);
            if !is_anchored && let Some(message) = self.explain(key, entry, &mut hints_left) {
                warn(entry.place, message);
            }
        }
    }

    fn is_of_another_agent(&self, key: &str) -> bool {
        key.split_once('.')
            .is_some_and(|(first, _)| first != self.agent && self.agents.contains(&first))
    }

    fn explain(&self, key: &str, entry: &Entry, hints_left: &mut usize) -> Option<String> {
        let hint = |scope: &str| {
            let is_unset =
                |known: &String| !self.config.entries.contains_key(&format!("{scope}{known}"));
            let nearest = self.findings.nearest_known(key, scope).filter(is_unset);
            nearest.map_or(String::new(), |key| format!("; did you mean `{key}`?"))
        };
        // An address alone on a line reads as a key, a colon and a value.
        let is_address = entry.typed.starts_with("//") && !key.contains('.');
        if (entry.typed.is_empty() || is_address) && !entry.is_yaml {
            return Some("this line is no `key = value`, so it is ignored; to continue a value, end the line before with `\\`, or start a comment with `#`".to_owned());
        }
        match key.splitn(4, '.').collect::<Vec<_>>()[..] {
            // With several agents, it may be a value that another of them refers to.
            [_] if self.agents.len() > 1 => return None,
            [agent, list, name, own] if agent == self.agent && self.lists.contains_key(list) => {
                let scope = &key[..key.len() - own.len()];
                if self.lists[list].iter().any(|listed| listed == name) {
                    let kind = list.trim_end_matches('s');
                    return Some(match self.unlisted_part(key, scope) {
                        Some(message) => message?,
                        None => format!(
                            "{kind} {name} has no setting `{own}`, so it is ignored{}",
                            hint(scope)
                        ),
                    });
                }
                if self.config.entries.contains_key(&format!("{scope}type")) {
                    return not_listed(&format!("{agent}.{list}"), name, own);
                }
            }
            _ => {}
        }
        let hint = hints_left.checked_sub(1).map_or(String::new(), |left| {
            *hints_left = left;
            hint("")
        });
        Some(format!("`{key}` is not a setting of any declared component, so it is ignored{hint}"))
    }

    /// What to say, if `key` belongs to an interceptor that its source does not list.
    fn unlisted_part(&self, key: &str, source: &str) -> Option<Option<String>> {
        let list = format!("{source}interceptors");
        let (name, own) = key.strip_prefix(&list)?.strip_prefix('.')?.split_once('.')?;
        let type_key = format!("{list}.{name}.type");
        let is_unlisted =
            self.config.entries.contains_key(&type_key) && !self.findings.is_read(&type_key);
        is_unlisted.then(|| not_listed(&list, name, own))
    }
}

/// One warning, at its `type`, stands for all the keys of a component that is not listed.
fn not_listed(list: &str, name: &str, own_key: &str) -> Option<String> {
    (own_key == "type").then(|| format!("`{name}` is not listed in `{list}`, so it is ignored"))
}
