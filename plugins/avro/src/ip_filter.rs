//! Flume's rules on who may connect to an avro source.

use std::net::IpAddr;

use flumen_engine::Result;
use flumen_engine::config::{Check, Invalid};
use flumen_engine::pattern::Pattern;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IpFilterSettings {
    /// Whether `ipFilterRules` apply.
    #[serde(default)]
    ip_filter: bool,
    /// Comma-separated rules such as `allow:ip:10.1.*,allow:name:*.example.com,deny:ip:*`. The
    /// first that matches decides, and a sender that matches none is let in.
    ip_filter_rules: Option<String>,
}

/// Rules, each with whether it allows.
#[derive(Default)]
pub struct IpFilter(Vec<(bool, Subject)>);

enum Subject {
    Address(Pattern),
    Name(Pattern),
    ThisMachine,
}

impl IpFilterSettings {
    pub fn build(self, check: &mut Check<'_>) -> Result<IpFilter, Invalid> {
        match (self.ip_filter, self.ip_filter_rules) {
            (true, Some(rules)) => {
                let rules = rules
                    .trim_end_matches(',')
                    .split(',')
                    .map(|rule| parse(rule).map_err(|cause| format!("`{}` {cause}", rule.trim())));
                let rules: Result<_, _> = rules.collect();
                rules.map(IpFilter).map_err(|problem| check.error("ipFilterRules", problem))
            }
            (true, None) => Err(check.error("ipFilterRules", "`ipFilter = true` needs it")),
            (false, rules) => {
                if rules.is_some() && !check.has("ipFilter") {
                    check.warn("ipFilterRules", "they have no effect without `ipFilter = true`");
                }
                Ok(IpFilter::default())
            }
        }
    }
}

fn parse(rule: &str) -> Result<(bool, Subject), String> {
    let parts: Vec<_> = rule.splitn(3, ':').map(|part| part.trim().to_lowercase()).collect();
    let parts: Vec<_> = parts.iter().map(String::as_str).collect();
    let [action @ ("allow" | "deny"), kind @ ("ip" | "name"), text] = parts[..] else {
        return Err("is not a rule such as `allow:ip:10.1.*` or `deny:name:*`".to_owned());
    };
    if text.is_empty() || text.contains('/') {
        return Err("can never match; write a range of addresses as `10.1.*`".to_owned());
    }
    // As in Flume, what is not a dot or a wildcard has its meaning in a regex.
    let pattern = Pattern::whole(&text.replace('.', r"\.").replace('*', ".*").replace('?', "."))
        .map_err(|error| format!("has a bad pattern: {error}"))?;
    let subject = match (kind, text) {
        ("ip", _) => Subject::Address(pattern),
        (_, "localhost") => Subject::ThisMachine,
        _ => Subject::Name(pattern),
    };
    Ok((action == "allow", subject))
}

impl IpFilter {
    pub async fn allows(&self, peer: IpAddr) -> Result<bool> {
        let name = OnceCell::new();
        for (allows, subject) in &self.0 {
            let matches = match subject {
                Subject::Address(pattern) => {
                    pattern.is_match(peer.to_string().as_bytes())?
                        || pattern.is_match(as_java_writes(peer).as_bytes())?
                }
                Subject::Name(pattern) => {
                    let name = name.get_or_try_init(|| spawn_blocking(move || name_of(peer)));
                    pattern.is_match(name.await?.as_bytes())?
                }
                Subject::ThisMachine => {
                    let is_own =
                        move || dns_lookup::get_hostname().is_ok_and(|own| has(&own, peer));
                    peer.is_loopback() || spawn_blocking(is_own).await?
                }
            };
            if matches {
                return Ok(*allows);
            }
        }
        Ok(true)
    }
}

fn as_java_writes(address: IpAddr) -> String {
    match address {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => address.segments().map(|group| format!("{group:x}")).join(":"),
    }
}

/// The owner of an address can give it any name, so one counts only if it leads back there.
fn name_of(address: IpAddr) -> String {
    let name = dns_lookup::lookup_addr(&address).ok().filter(|name| has(name, address));
    name.map_or_else(|| as_java_writes(address), |name| name.to_lowercase())
}

fn has(host: &str, address: IpAddr) -> bool {
    dns_lookup::lookup_host(host).is_ok_and(|mut all| all.any(|one| one == address))
}

#[cfg(test)]
mod tests {
    use flumen_engine::testkit::checked;

    use super::*;

    fn filter(rules: &str) -> Result<IpFilter, String> {
        checked(&format!("ipFilter = true\nipFilterRules = {rules}"), |check| {
            check.settings::<IpFilterSettings>()?.build(check)
        })
    }

    #[tokio::test]
    async fn the_first_rule_that_matches_decides() {
        for (rules, peer, is_allowed) in [
            ("allow:ip:10.1.*, deny:ip:*", "10.1.2.3", true),
            ("allow:ip:10.1.*, deny:ip:*", "10.11.2.3", false),
            ("allow:ip:10.1.*, deny:ip:*", "110.1.2.3", false),
            ("DENY:IP:10.0.0.?,", "10.0.0.7", false),
            ("deny:ip:10.0.0.?", "10.0.0.77", true),
            ("deny:ip:FD00:0:0:0:0:0:0:1", "fd00::1", false),
            ("deny:ip:fd00::*", "fd00::1", false),
            ("allow:name:localhost,deny:ip:*", "127.0.0.1", true),
            ("deny:name:LOCAL*", "127.0.0.1", false),
            ("deny:name:*.example.com", "127.0.0.1", true),
        ] {
            let allowed = filter(rules).unwrap().allows(peer.parse().unwrap()).await;
            assert_eq!(allowed.unwrap(), is_allowed, "{rules} {peer}");
        }
    }

    #[test]
    fn a_rule_that_could_never_match_is_an_error() {
        for (rules, problem) in [
            ("", "`ipFilter = true` needs it"),
            ("allow:ip:*,block:ip:*", "`block:ip:*` is not a rule"),
            ("deny:ip:10.0.0.0/8", "can never match"),
            ("deny:name:(", "bad pattern"),
        ] {
            let report = filter(rules).err().unwrap();
            assert!(report.contains(problem), "{report}");
        }
    }
}
