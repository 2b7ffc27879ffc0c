//! Global transaction ids, of MySQL's kind and MariaDB's.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::binlog::Reader;

/// A MySQL server's UUID, and a tag, which is mostly empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sid {
    pub uuid: [u8; 16],
    pub tag: String,
}

/// One transaction's id.
#[derive(Clone, Debug, PartialEq)]
pub enum Gtid {
    MySql { sid: Sid, number: u64 },
    MariaDb { domain: u32, server: u32, number: u64 },
}

/// The transactions up to some place. It reads and prints as the servers write it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct GtidSet {
    /// Rising ranges that do not touch, each from its first number to the one after its last.
    pub mysql: BTreeMap<Sid, Vec<(u64, u64)>>,
    /// The server and number of the last transaction in each domain.
    pub mariadb: BTreeMap<u32, (u32, u64)>,
}

impl GtidSet {
    pub fn is_empty(&self) -> bool {
        self.mysql.is_empty() && self.mariadb.is_empty()
    }

    pub fn add(&mut self, gtid: &Gtid) {
        match gtid {
            Gtid::MySql { sid, number } => self.add_range(sid, *number, number.saturating_add(1)),
            Gtid::MariaDb { domain, server, number } => {
                self.mariadb.insert(*domain, (*server, *number));
            }
        }
    }

    fn add_range(&mut self, sid: &Sid, start: u64, end: u64) {
        let Some(ranges) = self.mysql.get_mut(sid) else {
            self.mysql.insert(sid.clone(), vec![(start, end)]);
            return;
        };
        let first = ranges.partition_point(|range| range.1 < start);
        let after = ranges.partition_point(|range| range.0 <= end);
        if first < after {
            ranges[first] = (start.min(ranges[first].0), end.max(ranges[after - 1].1));
            ranges.drain(first + 1..after);
        } else {
            ranges.insert(first, (start, end));
        }
    }

    /// Adds the transactions of `other`.
    pub fn merge(&mut self, other: &Self) {
        for (sid, ranges) in &other.mysql {
            ranges.iter().for_each(|&(start, end)| self.add_range(sid, start, end));
        }
        for (&domain, &(server, number)) in &other.mariadb {
            let gtid = Gtid::MariaDb { domain, server, number };
            if !self.contains(&gtid) {
                self.add(&gtid);
            }
        }
    }

    pub fn contains(&self, gtid: &Gtid) -> bool {
        match gtid {
            Gtid::MySql { sid, number } => self.mysql.get(sid).is_some_and(|ranges| {
                let index = ranges.partition_point(|range| range.1 <= *number);
                ranges.get(index).is_some_and(|range| range.0 <= *number)
            }),
            Gtid::MariaDb { domain, number, .. } => {
                self.mariadb.get(domain).is_some_and(|last| *number <= last.1)
            }
        }
    }

    /// Whether every transaction of `other` is in this set.
    pub fn covers(&self, other: &Self) -> bool {
        let mut both = self.clone();
        both.merge(other);
        both == *self
    }

    /// Reads the body of MySQL's `Previous_gtids` event.
    pub fn from_previous_gtids(body: &[u8]) -> Result<Self> {
        let (mut set, mut body) = (Self::default(), Reader(body));
        let head = body.uint(8)?;
        let has_tags = head >> 56 == 1;
        for _ in 0..if has_tags { head << 8 >> 16 } else { head } {
            let uuid = body.array()?;
            let length = if has_tags { body.varlen()? } else { 0 };
            let sid = Sid { uuid, tag: String::from_utf8_lossy(body.take(length)?).into_owned() };
            for _ in 0..body.uint(8)? {
                let (start, end) = (body.uint(8)?, body.uint(8)?);
                ensure!(start < end, "a range of GTIDs is empty");
                set.add_range(&sid, start, end);
            }
        }
        Ok(set)
    }

    /// Reads the body of MariaDB's `Gtid_list` event, which has each domain's latest last.
    pub fn from_gtid_list(body: &[u8]) -> Result<Self> {
        let (mut set, mut body) = (Self::default(), Reader(body));
        for _ in 0..body.uint(4)? & 0x0fff_ffff {
            let (domain, server) = (body.uint(4)? as u32, body.uint(4)? as u32);
            set.add(&Gtid::MariaDb { domain, server, number: body.uint(8)? });
        }
        Ok(set)
    }

    fn add_text(&mut self, text: &str) -> Option<()> {
        let Some((uuid, parts)) = text.split_once(':') else {
            let [domain, server, number] = text.split('-').collect::<Vec<_>>()[..] else {
                return None;
            };
            self.mariadb.insert(domain.parse().ok()?, (server.parse().ok()?, number.parse().ok()?));
            return Some(());
        };
        let digits = Some(uuid.trim().replace('-', "")).filter(|digits| digits.len() == 32)?;
        let uuid = u128::from_str_radix(&digits, 16).ok()?.to_be_bytes();
        let mut sid = Sid { uuid, tag: String::new() };
        for part in parts.split(':').map(str::trim) {
            if part.starts_with(|letter: char| letter.is_ascii_alphabetic() || letter == '_') {
                sid.tag = part.to_ascii_lowercase();
                continue;
            }
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last) = (first.parse::<u64>().ok()?, last.parse::<u64>().ok()?);
            self.add_range(&sid, first, last.checked_add(1).filter(|end| first < *end)?);
        }
        Some(())
    }
}

impl FromStr for GtidSet {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut set = Self::default();
        // The client prints the line breaks in a long set as `\n`.
        let text = text.replace("\\n", "");
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            set.add_text(part).with_context(|| {
                format!("`{part}` is neither MySQL's UUID:1-5 nor MariaDB's DOMAIN-SERVER-NUMBER")
            })?;
        }
        if !set.mysql.is_empty() && !set.mariadb.is_empty() {
            bail!("the set has GTIDs of both MySQL and MariaDB");
        }
        Ok(set)
    }
}

impl TryFrom<String> for GtidSet {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<GtidSet> for String {
    fn from(set: GtidSet) -> Self {
        set.to_string()
    }
}

impl Display for Sid {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = format!("{:032x}", u128::from_be_bytes(self.uuid));
        write!(out, "{}-{}-{}-{}-{}", &id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..])?;
        if self.tag.is_empty() { Ok(()) } else { write!(out, ":{}", self.tag) }
    }
}

impl Display for Gtid {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MySql { sid, number } => write!(out, "{sid}:{number}"),
            Self::MariaDb { domain, server, number } => write!(out, "{domain}-{server}-{number}"),
        }
    }
}

impl Display for GtidSet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut comma = "";
        for (sid, ranges) in &self.mysql {
            write!(out, "{}{sid}", std::mem::replace(&mut comma, ","))?;
            for &(first, end) in ranges {
                write!(out, ":{first}")?;
                if end - first > 1 {
                    write!(out, "-{}", end - 1)?;
                }
            }
        }
        for (&domain, &(server, number)) in &self.mariadb {
            let gtid = Gtid::MariaDb { domain, server, number };
            write!(out, "{}{gtid}", std::mem::replace(&mut comma, ","))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

    fn set(text: &str) -> GtidSet {
        text.replace('A', A).parse().unwrap()
    }

    #[test]
    fn sets_are_read_as_people_paste_them() {
        let text = format!(" {}:7:1-3:4,\\n{A}:Nightly:2,\n", A.to_uppercase());
        let read: GtidSet = text.parse().unwrap();
        assert_eq!(read.to_string(), format!("{A}:1-4:7,{A}:nightly:2"));
        assert_eq!(set("1-2-30, 0-1-5").to_string(), "0-1-5,1-2-30");
        for bad in ["1-2", "abc:1", &format!("{A}:5-3"), &format!("{A}:1,0-1-1")] {
            assert!(bad.parse::<GtidSet>().is_err(), "{bad}");
        }
    }

    #[test]
    fn gaps_stay_until_they_are_filled() {
        let mut gaps = set("A:1-3:5:9-10");
        assert!(gaps.covers(&set("A:2-3:10")) && !gaps.covers(&set("A:4")));
        gaps.merge(&set("A:4-8"));
        assert_eq!(gaps, set("A:1-10"));
        assert!(set("0-1-5").covers(&set("0-2-4")) && !set("0-1-5").covers(&set("1-1-1")));
    }
}
