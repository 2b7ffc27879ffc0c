//! Pieces of a request's body.

use std::borrow::Cow;
use std::io::Write;

use flate2::write::GzEncoder;
use flumen_engine::Result;
use serde::Serializer;

/// Appends valid JSON, on one line.
pub fn compact_json(json: &[u8], out: &mut Vec<u8>) {
    // In valid JSON, a line end is only ever a blank between values.
    let start = out.len();
    out.extend_from_slice(json.trim_ascii());
    for end in memchr::memchr2_iter(b'\n', b'\r', json.trim_ascii()) {
        out[start + end] = b' ';
    }
}

/// Appends `{"message":"..."}`.
pub fn write_message(text: &str, out: &mut Vec<u8>) -> Result<()> {
    Ok(serde_json::Serializer::new(out).collect_map([("message", text)])?)
}

pub(super) fn gzip(plain: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(plain)?;
    Ok(encoder.finish()?)
}

/// `body` with U+FFFD for what is not UTF-8. Valid text takes the faster way.
pub fn text(body: &[u8]) -> Cow<'_, str> {
    str::from_utf8(body).map_or_else(|_| String::from_utf8_lossy(body), Into::into)
}
