//! A piece of a log as an event. The body is its bytes, and the headers are:
//!
//! | Header | Value |
//! | --- | --- |
//! | `binlog` | The version of this form, 1 |
//! | `file`, `offset` | Where the bytes belong |
//! | `fileId` | The [id](super::Head::id) of the log |
//! | `follows` | At offset 0, the length of the log before it, if the sender has read that |
//! | `closed` | Present if the server has closed the log, and it ends with these bytes |

use std::str::FromStr;

use anyhow::{Context as _, Result, ensure};
use flumen_engine::{BatchBuilder, Event};

use super::{FLAG_AT, Head};
use crate::binlog::folder::split_name;
use crate::binlog::frame::MAGIC;

const VERSION: &str = "1";
/// It leaves room for the name of a draft.
const LONGEST_NAME: usize = 250;

#[derive(Clone, Copy, Debug)]
pub struct Piece<'a> {
    pub file: &'a str,
    pub id: u32,
    pub offset: u64,
    pub bytes: &'a [u8],
    pub follows: Option<u64>,
    pub closes: bool,
}

impl<'a> Piece<'a> {
    pub fn read(event: Event<'a>) -> Result<Self> {
        ensure!(
            event.header("binlog") == Some(VERSION),
            "it is not from a mysql_binlog source with `format = raw` of this version"
        );
        let file = event.header("file").unwrap_or_default();
        ensure!(
            split_name(file).is_some()
                && file.len() <= LONGEST_NAME
                && !file.starts_with('.')
                && !file.contains(|letter: char| letter == '/' || letter.is_control()),
            "its `file` header is not the bare name of a log, such as bin.000001"
        );
        let piece = Self {
            file,
            id: number(event, "fileId")?,
            offset: number::<u64>(event, "offset")?,
            bytes: event.body(),
            follows: event.header("follows").map(|_| number(event, "follows")).transpose()?,
            closes: event.header("closed").is_some(),
        };
        let is_placed = match piece.offset {
            0 => piece
                .bytes
                .first_chunk()
                .is_some_and(|head| head.starts_with(MAGIC) && Head(*head).id() == piece.id),
            offset => offset > FLAG_AT as u64 && offset < i64::MAX as u64,
        };
        ensure!(is_placed, "its body cannot stand at its `offset` in a log");
        Ok(piece)
    }

    pub fn push_to(self, batch: &mut BatchBuilder) {
        let mut event = batch.push(self.bytes);
        event.header("binlog", VERSION).header("file", self.file);
        event.header("fileId", &self.id.to_string()).header("offset", &self.offset.to_string());
        if let Some(length) = self.follows {
            event.header("follows", &length.to_string());
        }
        if self.closes {
            event.header("closed", "true");
        }
    }

    pub fn end(self) -> u64 {
        self.offset + self.bytes.len() as u64
    }
}

fn number<T: FromStr>(event: Event<'_>, name: &str) -> Result<T> {
    let number = event.header(name).and_then(|text| text.parse().ok());
    number.with_context(|| format!("its `{name}` header is not a number"))
}
