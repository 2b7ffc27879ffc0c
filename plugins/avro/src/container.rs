//! Avro's object container file: a header, then blocks that each end in the file's marker.

use std::io::Write;

use flumen_engine::config::ByteSize;
use flumen_engine::{Result, new_stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::binary::{put_bytes, put_count, put_map};

/// The settings of every serializer that writes Avro files.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContainerSettings {
    /// How blocks are compressed: `null`, `deflate`, `snappy`, `zstandard`, `bzip2` or `xz`.
    #[serde(default)]
    compression_codec: Codec,
    /// The size, before compression, at which a block ends. Each write to the file ends one too.
    #[serde(default = "sync_interval")]
    sync_interval_bytes: ByteSize,
}

fn sync_interval() -> ByteSize {
    ByteSize(2_048_000)
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Codec {
    #[default]
    #[serde(alias = "none")]
    Null,
    Deflate,
    Snappy,
    #[serde(alias = "zstd")]
    Zstandard,
    Bzip2,
    Xz,
}

/// Writes files of one schema.
pub struct Container {
    settings: ContainerSettings,
    schema: String,
    /// Random, so that no event can hold it and mislead a reader that starts in mid-file.
    marker: [u8; 16],
}

impl Container {
    pub fn new(settings: ContainerSettings, schema: String) -> Self {
        let marker = (u128::from(new_stream()) << 64 | u128::from(new_stream())).to_le_bytes();
        Self { settings, schema, marker }
    }

    pub fn write_header(&self, out: &mut Vec<u8>) {
        let codec = self.settings.compression_codec.name();
        out.extend_from_slice(b"Obj\x01");
        put_map(out, &[("avro.schema", self.schema.as_bytes()), ("avro.codec", codec.as_bytes())]);
        out.extend_from_slice(&self.marker);
    }

    /// Appends whole blocks, with the datum that `encode` appends for each item.
    pub fn write_blocks<T>(
        &self,
        items: impl ExactSizeIterator<Item = T>,
        mut encode: impl FnMut(T, &mut Vec<u8>) -> Result<()>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let (total, mut block, mut count) = (items.len(), Vec::new(), 0);
        for (index, item) in items.enumerate() {
            encode(item, &mut block)?;
            count += 1;
            if block.len() as u64 >= self.settings.sync_interval_bytes.0 || index + 1 == total {
                put_count(out, std::mem::take(&mut count));
                self.settings.compression_codec.put(&block, out)?;
                out.extend_from_slice(&self.marker);
                block.clear();
            }
        }
        Ok(())
    }
}

impl Codec {
    fn name(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Deflate => "deflate",
            Self::Snappy => "snappy",
            Self::Zstandard => "zstandard",
            Self::Bzip2 => "bzip2",
            Self::Xz => "xz",
        }
    }

    /// Appends the compressed `block`, after its length.
    fn put(self, block: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let compressed: &[u8] = match self {
            Self::Null => block,
            Self::Deflate => &{
                let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), <_>::default());
                encoder.write_all(block)?;
                encoder.finish()?
            },
            Self::Snappy => &{
                let mut compressed = snap::raw::Encoder::new().compress_vec(block)?;
                compressed.extend(crc32fast::hash(block).to_be_bytes());
                compressed
            },
            Self::Zstandard => &zstd::bulk::compress(block, zstd::DEFAULT_COMPRESSION_LEVEL)?,
            Self::Bzip2 => &{
                let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), <_>::default());
                encoder.write_all(block)?;
                encoder.finish()?
            },
            Self::Xz => &{
                let mut options = lzma_rust2::XzOptions::with_preset(6);
                // Setting up a dictionary that is larger than the block would take most of the time.
                let lzma = &mut options.lzma_options;
                lzma.dict_size = (block.len() as u32).clamp(4096, lzma.dict_size);
                let mut encoder = lzma_rust2::XzWriter::new(Vec::new(), options)?;
                encoder.write_all(block)?;
                encoder.finish()?
            },
        };
        put_bytes(out, compressed);
        Ok(())
    }
}
