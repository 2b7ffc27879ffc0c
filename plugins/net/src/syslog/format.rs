//! The settings that all syslog sources share.

use std::net::IpAddr;

use flumen_engine::config::{Check, Invalid, RegexText, TemplateText};
use flumen_engine::pattern::{Pattern, Replacement};
use flumen_engine::time::{DatePattern, Zone};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FormatSettings {
    /// What stays in the body before the message: `none`, `all`, or some of `priority`, `version`,
    /// `timestamp` and `hostname`. Without it, none.
    #[serde(default)]
    keep_fields: Keep,
    /// The zone of times that name none. Without it, the machine's; for `multiport_syslogtcp`, UTC.
    time_zone: Option<Zone>,
    /// The name of a header for the sender's address.
    #[serde(rename = "clientIPHeader")]
    client_ip_header: Option<String>,
    /// The name of a header for the sender's name, which is looked up from its address.
    client_hostname_header: Option<String>,
    /// A format to try before the standard ones. It must match a whole message, and its groups 1 to
    /// 5 are the priority, the version, the time, the host and the body.
    #[serde(rename = "format.regex")]
    regex: Option<RegexText>,
    /// The date pattern of the time in `format.regex`.
    #[serde(rename = "format.dateFormat")]
    date_format: Option<DatePattern>,
    /// A regex for what to replace in that time before it is read.
    #[serde(rename = "format.search")]
    search: Option<Pattern>,
    /// What replaces each match of `format.search`; `$1` is its first group.
    #[serde(rename = "format.replace")]
    replace: Option<TemplateText>,
}

/// Flume's sources differ in their headers, and configs depend on that.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    SinglePort,
    Multiport,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<String>")]
#[schemars(with = "String")]
pub enum Keep {
    #[default]
    None,
    All,
    Some(Vec<Field>),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    Priority,
    Version,
    Timestamp,
    Hostname,
}

/// How messages become events.
pub struct Format {
    pub dialect: Dialect,
    pub keep: Keep,
    pub zone: Zone,
    pub rfc_3164: DatePattern,
    pub rfc_5424: DatePattern,
    pub custom: Option<Custom>,
    address_header: Option<String>,
    name_header: Option<String>,
}

pub struct Custom {
    pub pattern: Pattern,
    pub date: Option<DatePattern>,
    pub edit: Option<(Pattern, Replacement)>,
}

impl FormatSettings {
    pub fn build(self, dialect: Dialect, check: &mut Check<'_>) -> Result<Format, Invalid> {
        let mut custom = None;
        if let Some(regex) = self.regex {
            let pattern =
                Pattern::whole(&regex.0).map_err(|why| check.error("format.regex", why))?;
            let replace = self.replace.unwrap_or_default().0;
            let edit = self.search.map(|search| {
                Replacement::new(&replace, &search).map(|replacement| (search, replacement))
            });
            let edit = edit.transpose().map_err(|why| check.error("format.replace", why))?;
            custom = Some(Custom { pattern, date: self.date_format, edit });
        } else if check.has("format") {
            check.warn("format.regex", "without it, the other `format` keys have no effect");
        }
        let default_zone = match dialect {
            Dialect::SinglePort => Zone::Local,
            Dialect::Multiport => Zone::Fixed(chrono::Offset::fix(&chrono::Utc)),
        };
        Ok(Format {
            dialect,
            keep: self.keep_fields,
            zone: self.time_zone.unwrap_or(default_zone),
            rfc_3164: DatePattern::new("MMM d HH:mm:ss").map_err(|why| check.error("", why))?,
            rfc_5424: DatePattern::iso_8601(),
            custom,
            address_header: self.client_ip_header,
            name_header: self.client_hostname_header,
        })
    }
}

impl Format {
    /// The headers that describe a sender.
    pub async fn sender_headers(&self, sender: IpAddr) -> Vec<(String, String)> {
        let mut headers = Vec::new();
        headers.extend(self.address_header.clone().map(|header| (header, sender.to_string())));
        if let Some(header) = &self.name_header {
            headers.push((header.clone(), crate::listen::host_name(sender).await));
        }
        headers
    }
}

impl TryFrom<Vec<String>> for Keep {
    type Error = String;

    fn try_from(words: Vec<String>) -> Result<Self, String> {
        let mut fields = Vec::new();
        for word in &words {
            fields.push(match word.to_lowercase().as_str() {
                "all" | "true" if words.len() == 1 => return Ok(Self::All),
                "none" | "false" if words.len() == 1 => return Ok(Self::None),
                "priority" => Field::Priority,
                "version" => Field::Version,
                "timestamp" => Field::Timestamp,
                "hostname" => Field::Hostname,
                _ => {
                    return Err(format!(
                        "`{word}` does not fit; write `none`, `all`, or some of `priority version \
                         timestamp hostname`"
                    ));
                }
            });
        }
        fields.sort_unstable();
        fields.dedup();
        Ok(Self::Some(fields))
    }
}
