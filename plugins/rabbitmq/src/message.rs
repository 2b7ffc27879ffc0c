//! An event's headers as a message's properties, and back.

use anyhow::{Result, ensure};
use flumen_engine::{Event, MAX_HEADERS, NewEvent};

use crate::wire::{Fields, LONGEST_NAME, Put};

const PERSISTENT: u8 = 2;

#[derive(Clone, Copy, PartialEq)]
enum Property {
    /// Text that is the event's header of this name.
    Header(&'static str),
    Table,
    DeliveryMode,
    Priority,
    Expiration,
    Timestamp,
}

/// In the order of their flags, from the highest bit. Those after these are not used.
const PROPERTIES: [Property; 10] = [
    Property::Header("contentType"),
    Property::Header("contentEncoding"),
    Property::Table,
    Property::DeliveryMode,
    Property::Priority,
    Property::Header("correlationId"),
    Property::Header("replyTo"),
    Property::Expiration,
    Property::Header("messageId"),
    Property::Timestamp,
];

/// As a reply-to, the one odd value makes the broker close a channel that awaits no replies.
fn fits_a_property(value: &str) -> bool {
    value.len() <= LONGEST_NAME && value != "amq.rabbitmq.reply-to"
}

fn is_property(name: &str, value: &str) -> bool {
    fits_a_property(value)
        && PROPERTIES.iter().any(|known| matches!(known, Property::Header(own) if *own == name))
}

/// Appends the properties of a persistent message. No header's name may be over [`LONGEST_NAME`].
pub fn put_properties<'a>(event: Event<'_>, out: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
    let (start, mut flags) = (out.len(), 0_u16);
    out.raw(&[0, 0]);
    for (index, property) in PROPERTIES.into_iter().enumerate() {
        match property {
            Property::Header(name) => match event.header(name) {
                Some(value) if fits_a_property(value) => out.short(value),
                _ => continue,
            },
            Property::Table if event.headers().next().is_some() => out.long(|out| {
                let entries = event.headers().filter(|(name, value)| !is_property(name, value));
                entries.fold(out, |out, (name, value)| out.entry(harmless(name), value))
            }),
            Property::DeliveryMode => out.raw(&[PERSISTENT]),
            _ => continue,
        };
        flags |= 0x8000 >> index;
    }
    out[start..start + 2].copy_from_slice(&flags.to_be_bytes());
    out
}

/// RabbitMQ takes these two for further routing keys, and closes the channel if they hold text.
fn harmless(name: &str) -> &str {
    match name {
        "CC" => "cc",
        "BCC" => "bcc",
        name => name,
    }
}

/// Gives `event` the headers that a message's properties stand for.
pub fn read_properties(properties: &[u8], event: &mut NewEvent<'_>) -> Result<()> {
    let mut fields = Fields(properties);
    let flags = fields.u16()?;
    for (index, property) in PROPERTIES.into_iter().enumerate() {
        match property {
            _ if flags & (0x8000 >> index) == 0 => {}
            Property::Header(name) => {
                event.header(name, &String::from_utf8_lossy(fields.short()?));
            }
            Property::Table => read_table(Fields(fields.long()?), event)?,
            Property::DeliveryMode | Property::Priority => _ = fields.u8()?,
            Property::Expiration => _ = fields.short()?,
            Property::Timestamp => {
                // AMQP counts seconds, but many clients put milliseconds here.
                const YEAR_5000: u64 = 95_617_584_000;
                let time = fields.u64()?;
                let millis = if time < YEAR_5000 { time * 1000 } else { time };
                event.header_if_absent("timestamp", itoa::Buffer::new().format(millis));
            }
        }
    }
    Ok(())
}

fn read_table(mut table: Fields<'_>, event: &mut NewEvent<'_>) -> Result<()> {
    for _ in 0..MAX_HEADERS {
        if table.0.is_empty() {
            break;
        }
        let name = String::from_utf8_lossy(table.short()?);
        match table.u8()? {
            b'S' | b'x' => event.header(&name, &String::from_utf8_lossy(table.long()?)),
            b'V' => continue,
            kind => event.header(&name, &table.value(kind, 0)?.to_string()),
        };
    }
    ensure!(table.0.is_empty(), "there are more than {MAX_HEADERS}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use flumen_engine::BatchBuilder;

    use super::*;

    fn read(properties: &[u8]) -> Result<String> {
        let mut builder = BatchBuilder::default();
        read_properties(properties, &mut builder.push(b""))?;
        Ok(format!("{:?}", builder.finish().event(0)))
    }

    #[test]
    fn properties_come_back_as_they_were_put_and_no_cut_of_them_passes() {
        let mut builder = BatchBuilder::default();
        builder.push(b"").header("contentType", "a/b").header("id", "é").header("messageId", "7");
        let (batch, mut properties) = (builder.finish(), Vec::new());
        put_properties(batch.event(0), &mut properties);
        assert_eq!(read(&properties).unwrap(), format!("{:?}", batch.event(0)));
        assert!((0..properties.len()).all(|end| read(&properties[..end]).is_err()));
    }

    #[test]
    fn endless_nesting_is_refused() {
        let mut value = b"V".to_vec();
        for _ in 0..100 {
            value = b"A".to_vec().long(|out| out.raw(&value)).clone();
        }
        let properties = vec![0x20, 0].long(|out| out.short("deep").raw(&value)).clone();
        assert!(read(&properties).unwrap_err().to_string().contains("nested"));
    }
}
