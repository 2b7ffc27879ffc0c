//! Hadoop's compression codecs.

use std::io::{self, Write};

use flumen_files::roller::{Codec, Gzip, Zstd};
use schemars::JsonSchema;
use serde::Deserialize;

/// Hadoop reads a snappy or lz4 chunk into 256 KiB, which it must fit even if it has grown.
const CHUNK_BYTES: usize = 128 << 10;

/// Under its own name, serde would try to borrow it from the config.
type Name = &'static str;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct HadoopCodec {
    /// The name of its class, without the package and `Codec`.
    name: Name,
    pub extension: Name,
    compress: fn(&[u8], &mut Vec<u8>) -> io::Result<()>,
}

const CODECS: [HadoopCodec; 7] = [
    HadoopCodec { name: "Gzip", extension: ".gz", compress: |raw, out| Gzip.compress(raw, out) },
    HadoopCodec { name: "BZip2", extension: ".bz2", compress: bzip2 },
    HadoopCodec { name: "Snappy", extension: ".snappy", compress: snappy },
    HadoopCodec {
        name: "ZStandard",
        extension: ".zst",
        compress: |raw, out| Zstd.compress(raw, out),
    },
    HadoopCodec { name: "Lz4", extension: ".lz4", compress: lz4 },
    HadoopCodec { name: "Deflate", extension: ".deflate", compress: zlib },
    HadoopCodec { name: "Default", extension: ".deflate", compress: zlib },
];

impl HadoopCodec {
    pub fn class(&self) -> String {
        format!("org.apache.hadoop.io.compress.{}Codec", self.name)
    }
}

impl TryFrom<String> for HadoopCodec {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let lower = text.to_ascii_lowercase();
        let name = lower.rsplit('.').next().unwrap_or_default().trim_end_matches("codec");
        let is_meant = |codec: &HadoopCodec| {
            codec.name.eq_ignore_ascii_case(name)
                || codec.extension[1..] == *name
                || (name, codec.name) == ("zstd", "ZStandard")
        };
        CODECS.into_iter().find(is_meant).ok_or(format!(
            "`{text}` is none of the codecs that flumen has: gzip, bzip2, snappy, zstd, lz4 and deflate"
        ))
    }
}

impl Codec for HadoopCodec {
    fn compress(&self, raw: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        (self.compress)(raw, out)
    }
}

fn bzip2(raw: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let mut encoder = bzip2::write::BzEncoder::new(out, bzip2::Compression::best());
    encoder.write_all(raw)?;
    encoder.try_finish()
}

fn zlib(raw: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let mut encoder = flate2::write::ZlibEncoder::new(out, flate2::Compression::new(2));
    encoder.write_all(raw)?;
    encoder.try_finish()
}

fn snappy(raw: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let mut encoder = snap::raw::Encoder::new();
    in_chunks(raw, out, |chunk| Ok(encoder.compress_vec(chunk)?))
}

fn lz4(raw: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    in_chunks(raw, out, |chunk| Ok(lz4_flex::block::compress(chunk)))
}

/// Hadoop's own framing: each chunk follows its lengths before and after compression.
fn in_chunks(
    raw: &[u8],
    out: &mut Vec<u8>,
    mut compress: impl FnMut(&[u8]) -> io::Result<Vec<u8>>,
) -> io::Result<()> {
    for chunk in raw.chunks(CHUNK_BYTES) {
        let compressed = compress(chunk)?;
        out.extend((chunk.len() as u32).to_be_bytes());
        out.extend((compressed.len() as u32).to_be_bytes());
        out.extend(compressed);
    }
    Ok(())
}
