//! The loop of the serializers that put an event's headers before its body.

use flumen_engine::{Batch, Event, Result};

/// Appends each event's headers and body. Headers that all events share are written once and copied.
pub fn write_prefixed(
    batch: &Batch,
    out: &mut Vec<u8>,
    write_headers: impl Fn(Event<'_>, &mut Vec<u8>) -> Result<()>,
    write_body: impl Fn(&[u8], &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    let mut shared = None;
    for event in batch.events() {
        if let Some(shared) = shared.clone() {
            out.extend_from_within(shared);
        } else {
            let start = out.len();
            write_headers(event, out)?;
            shared = batch.has_uniform_headers().then_some(start..out.len());
        }
        write_body(event.body(), out)?;
    }
    Ok(())
}

#[cfg(test)]
pub mod tests {
    use flumen_engine::plugin::Serializer;
    use flumen_engine::{Batch, testkit};

    pub fn serialized(settings: &str, batch: &Batch) -> String {
        let mut out = b"earlier".to_vec();
        testkit::build::<dyn Serializer>(settings).unwrap().serialize(batch, &mut out).unwrap();
        String::from_utf8(out).unwrap().strip_prefix("earlier").unwrap().to_owned()
    }
}
