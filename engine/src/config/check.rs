//! What a plugin sees of the config while it is being built.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::deserialize::{Error, Node, join};
use super::report::{Problem, Report, did_you_mean, nearest};
use super::tree::{Config, Place};
use crate::Reporter;
use crate::plugin::{Kind, Plugin, Registration, Setting, Unavailable, java_class, registrations};

/// Proof that a problem has been reported through a [`Check`].
#[derive(Clone, Copy, Debug)]
pub struct Invalid(());

/// What checking has found so far.
#[derive(Debug, Default)]
pub(crate) struct Findings {
    problems: RefCell<Vec<Problem>>,
    read: RefCell<BTreeSet<String>>,
    /// The keys that some plugin would have read.
    known: RefCell<BTreeSet<String>>,
    claims: RefCell<BTreeMap<String, String>>,
    /// The lines whose value has a ` #`, and whether any reader of it left the rest out.
    comments: RefCell<BTreeMap<Place, bool>>,
    /// The lists that YAML left out. Their order is part of what a component runs on.
    implied: RefCell<BTreeMap<String, String>>,
    /// The keys that were read as lists of names.
    pub(super) lists: RefCell<BTreeSet<String>>,
    /// Each value as its reader took it, before substitution.
    pub(super) decoded: RefCell<BTreeMap<String, String>>,
    /// The keys that were read as a [`Secret`](super::Secret).
    secrets: RefCell<BTreeSet<String>>,
    /// The name of the plugin that was built from each section.
    plugins: RefCell<BTreeMap<String, &'static str>>,
}

impl Findings {
    pub(super) fn add(&self, problem: Problem) {
        self.problems.borrow_mut().push(problem);
    }

    pub(super) fn mark_read(&self, key: &str) {
        self.read.borrow_mut().insert(key.to_owned());
    }

    pub(super) fn note_comment(&self, place: Place, is_left_out: bool) {
        *self.comments.borrow_mut().entry(place).or_default() |= is_left_out;
    }

    pub(super) fn mark_known(&self, key: &str) {
        self.known.borrow_mut().insert(key.to_owned());
    }

    pub(super) fn is_read(&self, key: &str) -> bool {
        self.read.borrow().contains(key)
    }

    pub(super) fn mark_secret(&self, key: &str) {
        self.secrets.borrow_mut().insert(key.to_owned());
    }

    pub(super) fn is_secret(&self, key: &str) -> bool {
        self.secrets.borrow().contains(key)
    }

    pub(super) fn plugin_at(&self, section: &str) -> &'static str {
        self.plugins.borrow().get(section).copied().unwrap_or_default()
    }

    pub(super) fn implied_lists(&self, prefix: &str) -> BTreeMap<String, String> {
        let implied = self.implied.borrow();
        let lists =
            implied.range(prefix.to_owned()..).take_while(|(key, _)| key.starts_with(prefix));
        lists.map(|(key, names)| (key.clone(), names.clone())).collect()
    }

    /// The known key below `scope` that is nearest to `key`.
    pub(super) fn nearest_known(&self, key: &str, scope: &str) -> Option<String> {
        let known = self.known.borrow();
        let candidates =
            known.range(scope.to_owned()..).map_while(|known| known.strip_prefix(scope));
        nearest(key.strip_prefix(scope)?, candidates).map(str::to_owned)
    }

    pub(crate) fn into_report(self, config: &Config) -> Report {
        let comments = self.comments.into_inner().into_iter().map(|(place, is_left_out)| {
            let message = match is_left_out {
                true => r"the ` #` comment is left out of the value, though Flume would take it in; to keep it, write `\#`",
                false => r"the ` #` and what follows are part of the value; move a comment to its own line, or else write `\#`",
            };
            Problem::warning(Some(place), message.to_owned())
        });
        let problems = config.problems.iter().cloned().chain(self.problems.into_inner());
        Report::new(config, problems.chain(comments).collect())
    }
}

/// One component's part of the config. Keys are relative to the component.
#[derive(Clone)]
pub struct Check<'a> {
    pub(super) config: &'a Config,
    pub(super) findings: &'a Findings,
    pub(super) prefix: String,
    /// The key of the source, channel or sink that this is, or is part of.
    component: String,
    label: String,
    members: Vec<String>,
}

impl<'a> Check<'a> {
    pub(crate) fn new(
        config: &'a Config,
        findings: &'a Findings,
        prefix: String,
        label: String,
    ) -> Self {
        Self { config, findings, component: prefix.clone(), prefix, label, members: Vec::new() }
    }

    pub(super) fn component(&self, key: &str, label: String) -> Self {
        Self::new(self.config, self.findings, self.key(key), label)
    }

    pub(crate) fn with_members(self, members: Vec<String>) -> Self {
        Self { members, ..self }
    }

    /// The part of the config below `key`.
    pub fn section(&self, key: &str) -> Self {
        Self { prefix: self.key(key), ..self.clone() }
    }

    /// For a selector, its source's channels. For a sink processor, its group's sinks.
    pub fn members(&self) -> &[String] {
        &self.members
    }

    /// The name of the source, channel or sink that is being built.
    pub fn name(&self) -> &str {
        self.component.rsplit('.').next().unwrap_or_default()
    }

    /// The value of a `-D` property on the command line.
    pub fn define(&self, name: &str) -> Option<&str> {
        self.config.defines.get(name).map(String::as_str)
    }

    /// Whether `key`, or any key below it, is set.
    pub fn has(&self, key: &str) -> bool {
        self.config.entries.contains_key(&self.key(key))
            || self.config.under(&format!("{}.", self.key(key))).next().is_some()
    }

    /// Whether `key` is set, and nothing has read it so far.
    pub fn is_unread(&self, key: &str) -> bool {
        let key = self.key(key);
        self.config.entries.contains_key(&key) && !self.findings.is_read(&key)
    }

    /// Reports a problem at `key`'s line, or at the component's if it is not set.
    pub fn error(&mut self, key: &str, message: impl Display) -> Invalid {
        self.findings.add(self.problem(&self.key(key), message));
        Invalid(())
    }

    /// Reports something that does not stop the start.
    pub fn warn(&mut self, key: &str, message: impl Display) {
        self.findings.add(Problem { is_warning: true, ..self.problem(&self.key(key), message) });
    }

    /// A log for the plugin that is being built, for when it runs.
    pub fn reporter(&self) -> Reporter {
        Reporter::new(self.subject(&self.prefix))
    }

    /// Takes `key` as read. One that ends in `*` stands for all that begin so.
    pub fn ignore(&mut self, key: &str) {
        match self.key(key).strip_suffix('*') {
            Some(start) => {
                self.config.under(start).for_each(|(key, _)| self.findings.mark_read(key))
            }
            None => {
                self.findings.mark_read(&self.key(key));
                self.findings.mark_known(&self.key(key));
            }
        }
    }

    /// Claims something that only one component can have, such as a folder. If another has claimed
    /// it, the result is that one's kind and name.
    pub fn claim(&mut self, resource: String) -> Option<String> {
        let mut claims = self.findings.claims.borrow_mut();
        Some(claims.entry(resource).or_insert_with(|| self.label.clone()).clone())
            .filter(|owner| *owner != self.label)
    }

    /// The value of one key, if it is set.
    pub fn value<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>, Invalid> {
        self.findings.mark_known(&self.key(key));
        let masked = BTreeSet::new();
        let node = Node::new(self.config, self.findings, &masked, self.key(key));
        match T::deserialize(node.clone()).map_err(|error| node.own(error)) {
            Ok(value) => Ok(Some(value)),
            Err(Error::Value { message, .. }) => Err(self.error(key, message)),
            Err(Error::NoValue(_) | Error::Missing) => Ok(None),
        }
    }

    /// The names that `key` lists. In YAML the list may be left out: it is the keys below `key`.
    pub fn names(&mut self, key: &str) -> Result<Vec<String>, Invalid> {
        let listed: Option<Vec<String>> = self.value(key)?;
        self.findings.lists.borrow_mut().insert(self.key(key));
        let is_implied = listed.is_none();
        let mut names = listed.unwrap_or_else(|| self.config.names_below(&self.key(key)));
        let mut seen = BTreeSet::new();
        names.retain(|name| seen.insert(name.clone()));
        if is_implied && !names.is_empty() {
            self.findings.implied.borrow_mut().insert(self.key(key), names.join(" "));
        }
        Ok(names)
    }

    /// The settings of this section, with every problem in them reported.
    pub fn settings<T: DeserializeOwned + JsonSchema>(&mut self) -> Result<T, Invalid> {
        let (settings, valid) = self.read()?;
        valid.map(|()| settings)
    }

    /// Builds the plugin whose type is at `key` or `key.type`, from the keys below `key`.
    pub fn plugin<K: ?Sized + Kind>(
        &mut self,
        key: &str,
        default_type: Option<&str>,
    ) -> Result<Box<K>, Invalid> {
        let mut section = self.section(key);
        let type_key = if self.config.entries.contains_key(&section.prefix) { "" } else { "type" };
        let built = match section
            .value::<String>(type_key)
            .map(|name| name.or(default_type.map(str::to_owned)))
        {
            Ok(Some(name)) => return section.build_named(type_key, &name),
            Ok(None) => {
                Err(section.missing("type", &format!("It says which {} this is.", K::NAME)))
            }
            Err(invalid) => Err(invalid),
        };
        section.ignore("*");
        built
    }

    fn build_named<K: ?Sized + Kind>(
        &mut self,
        type_key: &str,
        name: &str,
    ) -> Result<Box<K>, Invalid> {
        let of_kind = || registrations().iter().filter(|plugin| plugin.kind == K::NAME);
        let problem = match of_kind().filter(|plugin| plugin.is_called(name)).collect::<Vec<_>>()[..]
        {
            [plugin] => match (plugin.build)(self)?.downcast::<Box<K>>() {
                Ok(built) => return Ok(*built),
                Err(_) => format!("two kinds of plugin are both called `{}`", K::NAME),
            },
            [] => inventory::iter::<Unavailable>
                .into_iter()
                .find_map(|entry| (entry.advise)(K::NAME, name))
                .unwrap_or_else(|| {
                    no_such_type(K::NAME, name, &of_kind().copied().collect::<Vec<_>>())
                }),
            _ => format!("more than one {} plugin is called `{name}`", K::NAME),
        };
        self.ignore("*");
        Err(self.error(type_key, problem))
    }

    pub(crate) fn build<P: Plugin>(&mut self) -> Result<Box<P::Kind>, Invalid> {
        self.findings.plugins.borrow_mut().insert(self.prefix.clone(), P::NAMES[0]);
        P::IGNORED.iter().for_each(|key| self.ignore(key));
        // With defaults in the place of bad values, the plugin can still report its own problems.
        let built = self.read::<P>().and_then(|(settings, valid)| {
            settings.build(self).and_then(|built| valid.map(|()| built))
        });
        if built.is_err() {
            // The keys of a part that was never built are not known to be wrong.
            Setting::all_of::<P>().iter().for_each(|setting| {
                self.ignore(&format!("{}.*", setting.key.trim_end_matches(".*")))
            });
        }
        built
    }

    /// Serde stops at the first error, so each bad key is reported and masked, and it starts again.
    fn read<T: DeserializeOwned + JsonSchema>(
        &mut self,
    ) -> Result<(T, Result<(), Invalid>), Invalid> {
        let mut masked = BTreeSet::new();
        let mut reported = BTreeSet::new();
        loop {
            match T::deserialize(Node::new(
                self.config,
                self.findings,
                &masked,
                self.prefix.clone(),
            )) {
                Ok(settings) => {
                    return Ok((
                        settings,
                        if reported.is_empty() { Ok(()) } else { Err(Invalid(())) },
                    ));
                }
                Err(Error::NoValue(key)) if masked.insert(key.clone()) => {}
                Err(Error::Value { key, message }) => {
                    let key = key.unwrap_or_else(|| self.prefix.clone());
                    self.findings.add(self.problem(&key, message));
                    reported.insert(key.clone());
                    if !masked.insert(key) {
                        return Err(Invalid(()));
                    }
                }
                Err(_) => break,
            }
        }
        let absent = |setting: &Setting| {
            let key = setting.key.trim_end_matches(".*");
            setting.required
                && !reported.contains(&self.key(key))
                && (!self.has(key) || masked.contains(&self.key(key)))
        };
        let absent: Vec<_> = Setting::all_of::<T>().into_iter().filter(absent).collect();
        if absent.is_empty() && reported.is_empty() {
            self.error("", "a required setting is missing");
        }
        absent.iter().for_each(|setting| _ = self.missing(&setting.key, &setting.meaning));
        Err(Invalid(()))
    }

    pub(super) fn missing(&mut self, key: &str, meaning: &str) -> Invalid {
        let place = self.config.place_of(&self.prefix);
        self.findings.add(Problem {
            place,
            ..self.problem(&self.key(key), format_args!("this setting is required. {meaning}"))
        });
        Invalid(())
    }

    fn key(&self, key: &str) -> String {
        join(&self.prefix, key)
    }

    fn problem(&self, key: &str, message: impl Display) -> Problem {
        Problem::error(self.config.place_of(key), format!("{}: {message:#}", self.subject(key)))
    }

    fn subject(&self, key: &str) -> String {
        match key.strip_prefix(&self.component).unwrap_or(key).trim_start_matches('.') {
            "" => self.label.clone(),
            own => format!("{}, `{own}`", self.label),
        }
    }
}

fn no_such_type(kind: &str, name: &str, known: &[&Registration]) -> String {
    let names = || known.iter().flat_map(|plugin| plugin.names).copied();
    let builder = format!("{name}$Builder");
    let hint = did_you_mean(names().find(|known| *known == builder).unwrap_or(name), names());
    match java_class(name).map(str::to_lowercase) {
        // Someone's own `com.example.KafkaSink` is no misspelling of Flume's.
        Some(class) if hint.is_empty() || !name.starts_with("org.apache.flume.") => {
            let is_named =
                |own: &&str| own.split('_').all(|word| class.contains(&word.to_lowercase()));
            let alike: Vec<_> = known
                .iter()
                .map(|plugin| plugin.name())
                .filter(is_named)
                .map(|own| format!("`{own}`"))
                .collect();
            Unavailable::for_java_class(name, &alike.join(", "))
        }
        _ if hint.is_empty() => {
            format!("there is no {kind} called `{name}`; `flumen components` lists them")
        }
        _ => format!("there is no {kind} called `{name}`{hint}"),
    }
}
