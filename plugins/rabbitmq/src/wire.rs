//! The frames and field types of AMQP 0-9-1. Numbers are big-endian.
//!
//! ```text
//! frame: kind u8, channel u16, length u32, payload, 0xCE
//! ```

use anyhow::{Context as _, Result, bail, ensure};
use serde_json::Value;

pub const METHOD: u8 = 1;
pub const HEADER: u8 = 2;
pub const BODY: u8 = 3;
pub const HEARTBEAT: u8 = 8;
pub const FRAME_OVERHEAD: usize = 8;
pub const LARGEST_FRAME: usize = 128 << 10;
/// The most bytes in a name or a routing key.
pub const LONGEST_NAME: usize = 255;
/// The one channel that a connection has.
pub const CHANNEL: u16 = 1;
const FRAME_END: u8 = 0xCE;
const DEEPEST_TABLE: usize = 32;

/// A class and a method in it.
pub type Method = (u16, u16);

pub const START: Method = (10, 10);
pub const START_OK: Method = (10, 11);
pub const TUNE: Method = (10, 30);
pub const TUNE_OK: Method = (10, 31);
pub const OPEN: Method = (10, 40);
pub const CLOSE: Method = (10, 50);
pub const BLOCKED: Method = (10, 60);
pub const CHANNEL_OPEN: Method = (20, 10);
pub const CHANNEL_CLOSE: Method = (20, 40);
pub const CHANNEL_CLOSE_OK: Method = (20, 41);
pub const QUEUE_DECLARE: Method = (50, 10);
pub const QUEUE_DECLARE_OK: Method = (50, 11);
pub const QUEUE_BIND: Method = (50, 20);
pub const QOS: Method = (60, 10);
pub const CONSUME: Method = (60, 20);
pub const CANCEL: Method = (60, 30);
pub const PUBLISH: Method = (60, 40);
pub const RETURN: Method = (60, 50);
pub const DELIVER: Method = (60, 60);
pub const ACK: Method = (60, 80);
pub const NACK: Method = (60, 120);
pub const CONFIRM_SELECT: Method = (85, 10);
pub const TX_SELECT: Method = (90, 10);
pub const TX_ROLLBACK: Method = (90, 30);

/// Writing AMQP's types. Each call returns the buffer, for the next field.
pub trait Put {
    fn raw(&mut self, bytes: &[u8]) -> &mut Self;
    /// `text` must have at most [`LONGEST_NAME`] bytes.
    fn short(&mut self, text: &str) -> &mut Self;
    /// A long string, a table or a payload: what `fill` writes, after its length.
    fn long(&mut self, fill: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self;
    /// A table's entry with text as its value.
    fn entry(&mut self, name: &str, value: &str) -> &mut Self;
    fn frame(&mut self, kind: u8, channel: u16, fill: impl FnOnce(&mut Self) -> &mut Self);
    fn method(&mut self, method: Method, fill: impl FnOnce(&mut Self) -> &mut Self);
}

impl Put for Vec<u8> {
    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.extend_from_slice(bytes);
        self
    }

    fn short(&mut self, text: &str) -> &mut Self {
        self.raw(&[text.len() as u8]).raw(text.as_bytes())
    }

    fn long(&mut self, fill: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        let start = self.raw(&[0; 4]).len();
        let length = (fill(self).len() - start) as u32;
        self[start - 4..start].copy_from_slice(&length.to_be_bytes());
        self
    }

    fn entry(&mut self, name: &str, value: &str) -> &mut Self {
        self.short(name).raw(b"S").long(|out| out.raw(value.as_bytes()))
    }

    fn frame(&mut self, kind: u8, channel: u16, fill: impl FnOnce(&mut Self) -> &mut Self) {
        self.raw(&[kind]).raw(&channel.to_be_bytes()).long(fill).push(FRAME_END);
    }

    fn method(&mut self, (class, method): Method, fill: impl FnOnce(&mut Self) -> &mut Self) {
        let channel = if class == START.0 { 0 } else { CHANNEL };
        self.frame(METHOD, channel, |out| {
            fill(out.raw(&class.to_be_bytes()).raw(&method.to_be_bytes()))
        });
    }
}

/// The kind and payload of the frame that `bytes` begin with, if it is whole.
pub fn split_frame(bytes: &[u8]) -> Result<Option<(u8, &[u8])>> {
    let Some((&[kind, _, _, length @ ..], rest)) = bytes.split_first_chunk::<7>() else {
        return Ok(None);
    };
    let length = u32::from_be_bytes(length) as usize;
    ensure!(
        matches!(kind, METHOD | HEADER | BODY | HEARTBEAT) && length <= 2 * LARGEST_FRAME,
        "the answer is not AMQP 0-9-1; are the port and the choice of amqp or amqps right?"
    );
    let Some(&end) = rest.get(length) else { return Ok(None) };
    ensure!(end == FRAME_END, "a frame from the broker is damaged");
    Ok(Some((kind, &rest[..length])))
}

/// The fields of a payload that are yet to be read.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).context("a field is cut short")
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N)?.try_into()?)
    }

    pub fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_be_bytes)
    }

    pub fn short(&mut self) -> Result<&'a [u8]> {
        let length = self.u8()?;
        self.take(length.into())
    }

    pub fn long(&mut self) -> Result<&'a [u8]> {
        let length = self.u32()?;
        self.take(length as usize)
    }

    /// A table's value of the type `kind`, with RabbitMQ's letters for the types.
    pub fn value(&mut self, kind: u8, depth: usize) -> Result<Value> {
        ensure!(depth < DEEPEST_TABLE, "tables are nested more than {DEEPEST_TABLE} deep");
        Ok(match kind {
            b't' => (self.u8()? != 0).into(),
            b'b' => self.u8()?.cast_signed().into(),
            b'B' => self.u8()?.into(),
            b's' => self.u16()?.cast_signed().into(),
            b'u' => self.u16()?.into(),
            b'I' => self.u32()?.cast_signed().into(),
            b'i' => self.u32()?.into(),
            b'l' | b'L' => self.u64()?.cast_signed().into(),
            b'T' => self.u64()?.saturating_mul(1000).into(),
            b'f' => f32::from_bits(self.u32()?).into(),
            b'd' => f64::from_bits(self.u64()?).into(),
            b'D' => {
                let scale = 10_f64.powi(self.u8()?.into());
                (f64::from(self.u32()?.cast_signed()) / scale).into()
            }
            b'S' | b'x' => String::from_utf8_lossy(self.long()?).into(),
            b'V' => Value::Null,
            b'A' => {
                let (mut fields, mut items) = (Fields(self.long()?), Vec::new());
                while let Some(&kind) = fields.0.split_off_first() {
                    items.push(fields.value(kind, depth + 1)?);
                }
                items.into()
            }
            b'F' => {
                let (mut fields, mut table) = (Fields(self.long()?), serde_json::Map::new());
                while !fields.0.is_empty() {
                    let (name, kind) = (String::from_utf8_lossy(fields.short()?), fields.u8()?);
                    table.insert(name.into_owned(), fields.value(kind, depth + 1)?);
                }
                table.into()
            }
            other => bail!("a value has the unknown type `{}`", other.escape_ascii()),
        })
    }
}
