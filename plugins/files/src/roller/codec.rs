use std::io::{self, Write};

/// A compression format whose frames can follow one another in a file.
pub trait Codec: Send + Sync {
    /// Appends `raw` to `out` as whole frames, so that the file is valid if it ends there.
    fn compress(&self, raw: &[u8], out: &mut Vec<u8>) -> io::Result<()>;
}

/// gzip.
#[derive(Clone, Copy, Debug)]
pub struct Gzip;

/// Zstandard.
#[derive(Clone, Copy, Debug)]
pub struct Zstd;

impl Codec for Gzip {
    fn compress(&self, raw: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        // On logs, higher levels take several times as long to save a few percent.
        let mut encoder = flate2::write::GzEncoder::new(out, flate2::Compression::new(2));
        encoder.write_all(raw)?;
        encoder.try_finish()
    }
}

impl Codec for Zstd {
    fn compress(&self, raw: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        let mut compressor = zstd::bulk::Compressor::new(1)?;
        compressor.include_checksum(true)?;
        out.extend(compressor.compress(raw)?);
        Ok(())
    }
}
