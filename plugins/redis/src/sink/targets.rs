//! Where the events of one write go, and whether Redis will take them there.

use std::collections::HashMap;

use anyhow::{Result, bail};
use flumen_engine::template::Template;
use flumen_engine::{Batch, Event};

use super::{Mode, Writing};
use crate::connection::Connection;
use crate::resp::{Refusal, Request, Token};

/// A key, and a field if it is a hash of counters.
pub struct Target {
    pub key: String,
    pub field: Option<String>,
    /// Why its events are dead letters.
    pub problem: Option<String>,
}

pub struct Targets {
    pub distinct: Vec<Target>,
    /// For each event, the index of its target.
    pub of_events: Vec<usize>,
}

impl Writing {
    pub fn field(&self) -> Option<&Template> {
        self.field.as_ref().filter(|_| self.mode == Mode::Counter)
    }

    /// Whether a refusal concerns only what some events have made of `key` and `field`. Any other
    /// is a fault of the server or the config, for which events wait.
    pub fn blames_events(&self, Refusal(text): &Refusal) -> bool {
        let is_about_key = text.starts_with("WRONGTYPE")
            || (text.starts_with("NOPERM") && !text.contains("command"));
        let is_about_value = text.contains("not an integer");
        (self.key.varies() && (is_about_key || is_about_value))
            || (self.field().is_some_and(Template::varies) && is_about_value)
    }
}

impl Target {
    /// Adds the command that increments it.
    pub fn increment(&self, amount: &str, request: &mut Request) {
        match &self.field {
            Some(field) => request.command(&["HINCRBY", &self.key, field, amount], 0),
            None => request.command(&["INCRBY", &self.key, amount], 0),
        };
    }
}

impl Targets {
    pub fn of(batches: &[Batch], writing: &Writing) -> Self {
        let (mut distinct, mut of_events) = (Vec::new(), Vec::new());
        let (mut known, mut name) = (HashMap::new(), String::new());
        let mut previous: Option<(Event<'_>, usize)> = None;
        for event in batches.iter().flat_map(Batch::events) {
            let mut templates = [Some(&writing.key), writing.field()].into_iter().flatten();
            let same =
                previous.filter(|(other, _)| templates.all(|t| t.is_same_for(event, *other)));
            let index = same.map(|(_, index)| index).unwrap_or_else(|| {
                name.clear();
                writing.key.render(event, &mut name);
                let key_end = name.len();
                writing.field().inspect(|field| field.render(event, &mut name));
                // With the key's length at its end, no two pairs have the same name.
                let field_end = name.len();
                name.push(' ');
                name.push_str(itoa::Buffer::new().format(key_end));
                known.get(&name).copied().unwrap_or_else(|| {
                    known.insert(name.clone(), distinct.len());
                    let field = writing.field().map(|_| &name[key_end..field_end]);
                    distinct.push(target(&name[..key_end], field, writing));
                    distinct.len() - 1
                })
            });
            previous = Some((event, index));
            of_events.push(index);
        }
        Self { distinct, of_events }
    }

    /// Tries each target with a command that changes no value. A transaction is not undone when a
    /// command in it fails, and by then its marks would cover the events.
    pub async fn probe(&mut self, connection: &mut Connection, writing: &Writing) -> Result<()> {
        let mut request = Request::default();
        let probed = self.distinct.iter_mut().filter(|target| target.problem.is_none());
        let probed: Vec<_> = probed.collect();
        for target in &probed {
            match writing.mode {
                Mode::Stream => _ = request.command(&["XLEN", &target.key], 0),
                Mode::List => _ = request.command(&["LLEN", &target.key], 0),
                Mode::Counter => target.increment("0", &mut request),
                Mode::Pubsub => return Ok(()),
            }
        }
        let mut replies = connection.exchange(&request).await?;
        for target in probed {
            if let Token::Error(text) = replies.token()? {
                let refusal = Refusal::new(text);
                if !writing.blames_events(&refusal) {
                    bail!("cannot write to {}: {refusal}", target.key);
                }
                target.problem = Some(refusal.to_string());
            }
        }
        Ok(())
    }
}

fn target(key: &str, field: Option<&str>, writing: &Writing) -> Target {
    let problem = if key.is_empty() || field == Some("") {
        Some("the key or field is empty, since a header is missing")
    } else if writing.key.varies() && key.starts_with("flumen:1:") {
        Some("the key is one of those in which the agent keeps its state")
    } else {
        None
    };
    Target { key: key.into(), field: field.map(Into::into), problem: problem.map(Into::into) }
}
