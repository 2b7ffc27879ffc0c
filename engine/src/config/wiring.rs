//! Checking an agent: its lists of components, each component, and the edges between them.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3;

use super::check::{Check, Findings, Invalid};
use super::description::Description;
use super::plan::{ChannelPlan, Membership, Plan, SinkPlan, SourcePlan};
use super::report::{Problem, Report, did_you_mean};
use super::substitute::{Substitution, is_env_filter};
use super::tree::Config;
use super::unread::Unread;
use crate::plugin::{Channel, Interceptor, Selector, Sink, SinkProcessor, Source};

/// Flume's own default for a source's selector, and ours for a channel.
const DEFAULT_SELECTOR: &str = "replicating";
const DEFAULT_CHANNEL: &str = "file";
const DEFAULT_PROCESSOR: &str = "default";

impl Config {
    /// Checks the agent called `name`, or the only one. There is a plan unless there is an error.
    pub fn check(&self, name: Option<&str>) -> (Option<Plan>, Report) {
        let findings = Findings::default();
        let plan = self.wire(name, &findings);
        let report = findings.into_report(self);
        (plan.filter(|_| report.errors == 0), report)
    }

    pub(super) fn wire(&self, name: Option<&str>, findings: &Findings) -> Option<Plan> {
        let agents = self.agents();
        let chosen = match (name, &agents[..]) {
            _ if !self.problems.is_empty() => Err(None),
            (Some(name), _) if agents.contains(&name) => Ok(name),
            (None, [only]) => Ok(*only),
            (_, []) => Err(Some("no agent is declared: there is no line such as `a1.sources = r1`; YAML needs a name that ends in .yaml, and `sources` below an agent's name".to_owned())),
            (Some(name), _) => Err(Some(format!("there is no agent `{name}`, only {}{}", agents.join(", "), did_you_mean(name, agents.iter().copied())))),
            (None, _) => Err(Some(format!("choose one of the agents {} with -n", agents.join(", ")))),
        };
        chosen
            .map_err(|message| message.map(|message| findings.add(Problem::error(None, message))))
            .ok()
            .map(|name| {
                let mut wiring = Wiring::new(Check::new(
                    self,
                    findings,
                    name.to_owned(),
                    format!("agent {name}"),
                ));
                wiring.build_all();
                Unread {
                    config: self,
                    findings,
                    agent: name,
                    agents: &agents,
                    lists: &wiring.lists,
                }
                .report();
                wiring.plan
            })
    }
}

struct Wiring<'a> {
    agent: Check<'a>,
    /// The declared names, by the key of their list.
    lists: BTreeMap<&'static str, Vec<String>>,
    plan: Plan,
}

impl<'a> Wiring<'a> {
    fn new(mut agent: Check<'a>) -> Self {
        let lists = ["sources", "channels", "sinks", "sinkgroups"]
            .map(|list| (list, agent.names(list).unwrap_or_default()))
            .into();
        Self { plan: Plan { name: agent.prefix.clone(), ..Plan::default() }, agent, lists }
    }

    fn build_all(&mut self) {
        self.config_filters();
        let mut used = Vec::new();
        for (name, mut check) in self.components("channels", "channel") {
            if let Ok(channel) = check.plugin::<dyn Channel>("", Some(DEFAULT_CHANNEL)) {
                self.plan.channels.insert(
                    name,
                    ChannelPlan { channel: channel.into(), digest: digest(&check, &[""], &[]) },
                );
            }
        }
        for (name, check) in self.components("sources", "source") {
            if let Ok(source) = self.source(check, &mut used) {
                self.plan.sources.insert(name, source);
            }
        }
        let mut taken = Vec::new();
        for (name, check) in self.components("sinks", "sink") {
            if let Ok(sink) = self.sink(check, &mut taken) {
                self.plan.sinks.insert(name, sink);
            }
        }
        for sink in self.plan.sinks.values_mut() {
            sink.shares_channel =
                taken.iter().filter(|channel| **channel == sink.channel).count() > 1;
            sink.digest ^= u64::from(sink.shares_channel);
        }
        for (name, check) in self.components("sinkgroups", "sink group") {
            _ = self.group(name, check);
        }
        // As in Flume, a channel with nothing attached is left out.
        self.plan.channels.retain(|name, _| used.contains(name) || taken.contains(name));
        for (name, channel) in &self.plan.channels {
            if !taken.contains(name) && channel.channel.queue_folder("".as_ref()).is_some() {
                self.agent.warn(
                    &format!("channels.{name}"),
                    "no sink takes from this channel, so it will fill up",
                );
            }
        }
        if self.lists["sources"].is_empty() && self.lists["sinks"].is_empty() {
            self.agent.error("", "it has no source and no sink");
        }
        self.refuse_loops();
        self.describe();
    }

    fn describe(&mut self) {
        for (list, kind) in [("sources", "source"), ("channels", "channel"), ("sinks", "sink")] {
            for name in &self.lists[list] {
                let check = self.agent.section(&format!("{list}.{name}"));
                self.plan.descriptions.insert((kind, name.clone()), Description::of(&check));
            }
        }
    }

    fn refuse_loops(&mut self) {
        for (name, sink) in &self.plan.sinks {
            // A path manager that panics is dealt with, and reported, once its sink runs.
            let sample = catch_unwind(AssertUnwindSafe(|| sink.sink.sample_path()));
            let Ok(Some(path)) = sample else { continue };
            for (reader, source) in &self.plan.sources {
                if source.channels.contains(&sink.channel) && source.source.would_read(&path) {
                    let problem = format!(
                        "source {reader} would read its files, such as {}, and send them to it without end",
                        path.display()
                    );
                    self.agent.error(&format!("sinks.{name}"), problem);
                }
            }
        }
    }

    /// Substitution applies those that read the environment. The others would run programs.
    fn config_filters(&mut self) {
        for name in self.agent.names("configfilters").unwrap_or_default() {
            let key = format!("configfilters.{name}.type");
            if !self
                .agent
                .value::<String>(&key)
                .ok()
                .flatten()
                .is_some_and(|kind| is_env_filter(&kind))
            {
                self.agent.ignore(&format!("configfilters.{name}.*"));
                self.agent.error(&key, "only `env` filters are supported; pass other values in as `${env:NAME}` or `${sys:name}`");
            }
        }
    }

    fn components(&mut self, list: &str, kind: &str) -> Vec<(String, Check<'a>)> {
        let mut components = Vec::new();
        for name in self.lists[list].clone() {
            let check = self.agent.component(&format!("{list}.{name}"), format!("{kind} {name}"));
            let elsewhere = self
                .lists
                .keys()
                .find(|other| **other != list && self.agent.has(&format!("{other}.{name}")));
            if name.contains('.') {
                self.agent
                    .error(list, format_args!("`{name}` cannot be a name, since it has a dot"));
            } else if let Some(other) = elsewhere.filter(|_| !check.has("")) {
                // Flume runs without such a name, and so do configs that list a group among the sinks.
                let message =
                    format!("`{name}` is listed here, but its settings are under `{other}`");
                if self.lists[other].contains(&name) {
                    self.agent.warn(list, message)
                } else {
                    _ = self.agent.error(list, message)
                }
            } else {
                components.push((name, check));
            }
        }
        components
    }

    /// The names at `key`, each of which must be declared in `list`.
    fn references(
        &self,
        check: &mut Check<'_>,
        key: &str,
        list: &str,
    ) -> Result<Vec<String>, Invalid> {
        let names: Vec<String> = check.names(key)?;
        let declared = &self.lists[list];
        let mut valid = if names.is_empty() {
            Err(check.missing(key, &format!("It names one of the agent's {list}.")))
        } else {
            Ok(())
        };
        for name in names.iter().filter(|name| !declared.contains(name)) {
            let hint = if self.agent.has(&format!("{list}.{name}")) {
                format!("; it has settings, so add it to `{}.{list}`", self.agent.prefix)
            } else {
                did_you_mean(name, declared.iter().map(String::as_str))
            };
            valid = Err(check.error(
                key,
                format_args!(
                    "`{name}` is not among the agent's {list} ({}){hint}",
                    declared.join(", ")
                ),
            ));
        }
        valid.map(|()| names)
    }

    fn channel_digests(&self, names: &[String]) -> Vec<u64> {
        names
            .iter()
            .filter_map(|name| self.plan.channels.get(name))
            .map(|channel| channel.digest)
            .collect()
    }

    fn source(&self, mut check: Check<'_>, used: &mut Vec<String>) -> Result<SourcePlan, Invalid> {
        let source = check.plugin::<dyn Source>("", None);
        let names = check.names("interceptors");
        let build =
            |name: &String| check.plugin::<dyn Interceptor>(&format!("interceptors.{name}"), None);
        let interceptors: Vec<_> = names.iter().flatten().map(build).collect();
        let channels = self
            .references(&mut check, "channels", "channels")
            .inspect_err(|_| check.ignore("selector*"))?;
        used.extend(channels.iter().cloned());
        let selector = check
            .clone()
            .with_members(channels.clone())
            .plugin::<dyn Selector>("selector", Some(DEFAULT_SELECTOR))?;
        Ok(SourcePlan {
            interceptor_names: names?,
            source: source?.into(),
            interceptors: interceptors.into_iter().collect::<Result<_, _>>()?,
            route: if selector.is_repeatable() {
                digest(&check, &["interceptors", "selector"], &[]) | 1
            } else {
                0
            },
            selector: selector.into(),
            digest: digest(&check, &[""], &self.channel_digests(&channels)),
            channels,
        })
    }

    fn sink(&self, mut check: Check<'_>, taken: &mut Vec<String>) -> Result<SinkPlan, Invalid> {
        let sink = check.plugin::<dyn Sink>("", None);
        let channels = self.references(&mut check, "channel", "channels")?;
        taken.extend(channels.iter().cloned());
        let [channel] = &channels[..] else {
            return Err(check.error(
                "channel",
                "a sink takes from one channel; give each channel a sink of its own",
            ));
        };
        let digest = digest(&check, &[""], &self.channel_digests(&channels));
        Ok(SinkPlan {
            sink: sink?.into(),
            channel: channel.clone(),
            shares_channel: false,
            group: None,
            digest,
        })
    }

    fn group(&mut self, name: String, mut check: Check<'_>) -> Result<(), Invalid> {
        let members = self
            .references(&mut check, "sinks", "sinks")
            .inspect_err(|_| check.ignore("processor*"))?;
        let processor = check
            .clone()
            .with_members(members.clone())
            .plugin::<dyn SinkProcessor>("processor", Some(DEFAULT_PROCESSOR))?;
        let processor: Arc<dyn SinkProcessor> = processor.into();
        let sinks: Vec<_> =
            members.iter().filter_map(|member| self.plan.sinks.get(member)).collect();
        if let Some(other) = sinks.iter().find_map(|sink| sink.group.as_ref()) {
            return Err(check.error(
                "sinks",
                format_args!(
                    "a sink can be in one group only, and one of these is in `{}`",
                    other.name
                ),
            ));
        }
        if sinks.iter().any(|sink| sink.channel != sinks[0].channel) {
            check.warn("sinks", "these sinks take from different channels, so each drains its own as if there were no group");
            return Ok(());
        }
        let digest =
            digest(&check, &[""], &sinks.iter().map(|sink| sink.digest).collect::<Vec<_>>());
        for (index, member) in members.iter().enumerate() {
            if let Some(sink) = self.plan.sinks.get_mut(member) {
                (sink.group, sink.digest) = (
                    Some(Membership { name: name.clone(), processor: processor.clone(), index }),
                    digest,
                );
            }
        }
        Ok(())
    }
}

/// A digest of `others`, and of the values at and below the component's `keys`.
fn digest(check: &Check<'_>, keys: &[&str], others: &[u64]) -> u64 {
    let mut digest = Xxh3::new();
    others.iter().for_each(|other| digest.update(&other.to_le_bytes()));
    for start in keys {
        let start = format!("{}.{start}", check.prefix);
        let mut values = check.findings.implied_lists(&start);
        for (key, entry) in check.config.under(&start) {
            let text = entry.decode(&entry.typed, true);
            let mut substitution = Substitution::new(check.config);
            let mut value = substitution.apply(&text);
            if value.is_err() {
                substitution.keeps_plain_names = true;
                value = substitution.apply(&text);
            }
            values.insert(key.to_owned(), value.unwrap_or(text));
        }
        values
            .iter()
            .for_each(|(key, value)| digest.update(format!("{key}\0{value}\0").as_bytes()));
    }
    digest.digest()
}
