//! Hadoop's SequenceFile, version 6, as Flume fills it: each key is an event's time, and each value
//! its body.
//!
//! After the header, a plain file has records: the length of key and value together, the length of
//! the key, the key and the value. A compressed one has blocks: the count of records, and four
//! compressed buffers of key lengths, keys, value lengths and values. The file's marker, which lets
//! a reader start anywhere, stands before each block, and after each run of plain records.

use std::io;

use flumen_engine::plugin::Serializer;
use flumen_engine::{Batch, Result};
use flumen_files::roller::Codec;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::codecs::HadoopCodec;

const KEY_BYTES: usize = size_of::<i64>();
/// The two lengths and the key.
const RECORD_START_BYTES: usize = 8 + KEY_BYTES;
const BYTES_BETWEEN_MARKERS: usize = 100 << 10;
const BLOCK_BYTES: usize = 1_000_000;

/// The class of the values.
#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
pub enum WriteFormat {
    #[default]
    Writable,
    Text,
}

/// Writes the header and plain records.
pub struct Records {
    format: WriteFormat,
    header: Vec<u8>,
    /// With the -1 that stands in the place of a length. `None` if the records go into [`Blocks`].
    marker: Option<[u8; 20]>,
}

/// Turns what [`Records`] wrote into blocks. As a codec it is given many batches at once, so
/// blocks are large even when batches are small.
struct Blocks {
    codec: HadoopCodec,
    header: Vec<u8>,
    marker: [u8; 20],
}

/// Hadoop's variable-length integer.
fn put_length(length: usize, out: &mut Vec<u8>) {
    if length < 128 {
        return out.push(length as u8);
    }
    let bytes = (length as u64).to_be_bytes();
    let used = &bytes[(length as u64).leading_zeros() as usize / 8..];
    out.push((-112 - used.len() as i8) as u8);
    out.extend_from_slice(used);
}

fn put_text(text: &[u8], out: &mut Vec<u8>) {
    put_length(text.len(), out);
    out.extend_from_slice(text);
}

/// The serializer and the codec that together make a SequenceFile.
pub fn parts(format: WriteFormat, codec: Option<HadoopCodec>) -> (Records, Option<Box<dyn Codec>>) {
    let mut marker = [0xFF; 20];
    fastrand::fill(&mut marker[4..]);
    let mut header = b"SEQ\x06".to_vec();
    put_text(b"org.apache.hadoop.io.LongWritable", &mut header);
    put_text(
        match format {
            WriteFormat::Writable => b"org.apache.hadoop.io.BytesWritable",
            WriteFormat::Text => b"org.apache.hadoop.io.Text",
        },
        &mut header,
    );
    // Whether it is compressed, and whether in blocks.
    header.extend([u8::from(codec.is_some()); 2]);
    codec.iter().for_each(|codec| put_text(codec.class().as_bytes(), &mut header));
    // The count of metadata entries.
    header.extend([0; 4]);
    header.extend(&marker[4..]);

    let blocks = codec.map(|codec| Box::new(Blocks { codec, header: header.clone(), marker }) as _);
    let marker = codec.is_none().then_some(marker);
    (Records { format, header, marker }, blocks)
}

impl Serializer for Records {
    fn begin_file(&self, out: &mut Vec<u8>) {
        out.extend(&self.header);
    }

    fn serialize(&self, batch: &Batch, out: &mut Vec<u8>) -> Result<()> {
        out.reserve(batch.body_bytes() + batch.len() * (RECORD_START_BYTES + 5));
        let marker = self.marker.as_ref().map_or(&[][..], |marker| marker);
        let mut run_start = out.len();
        for event in batch.events() {
            if out.len() - run_start >= BYTES_BETWEEN_MARKERS {
                out.extend_from_slice(marker);
                run_start = out.len();
            }
            let (start, body) = (out.len(), event.body());
            out.extend_from_slice(&(KEY_BYTES as u64).to_be_bytes());
            out.extend_from_slice(&event.time().to_be_bytes());
            match self.format {
                WriteFormat::Writable => out.extend_from_slice(&(body.len() as u32).to_be_bytes()),
                WriteFormat::Text => put_length(body.len(), out),
            }
            out.extend_from_slice(body);
            let length = i32::try_from(out.len() - start - 8)?;
            out[start..start + 4].copy_from_slice(&length.to_be_bytes());
        }
        out.extend_from_slice(marker);
        Ok(())
    }
}

impl Codec for Blocks {
    fn compress(&self, raw: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        let mut records = raw.strip_prefix(self.header.as_slice()).unwrap_or(raw);
        out.extend(&raw[..raw.len() - records.len()]);
        let mut compressed = Vec::new();
        while !records.is_empty() {
            let [mut key_lengths, mut keys, mut value_lengths, mut values] =
                [const { Vec::new() }; 4];
            while keys.len() + values.len() < BLOCK_BYTES
                && let Some(length) = records.first_chunk()
            {
                let record;
                (record, records) = records.split_at(8 + u32::from_be_bytes(*length) as usize);
                key_lengths.push(KEY_BYTES as u8);
                keys.extend_from_slice(&record[8..RECORD_START_BYTES]);
                put_length(record.len() - RECORD_START_BYTES, &mut value_lengths);
                values.extend_from_slice(&record[RECORD_START_BYTES..]);
            }
            out.extend(self.marker);
            put_length(key_lengths.len(), out);
            for buffer in [key_lengths, keys, value_lengths, values] {
                compressed.clear();
                self.codec.compress(&buffer, &mut compressed)?;
                put_text(&compressed, out);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use flumen_engine::BatchBuilder;
    use flumen_engine::testkit::{shared_file, shared_path};

    use super::*;

    #[test]
    fn files_equal_flumes_but_for_the_marker() {
        let Some(input) = shared_file("flume/golden/serializers/input.json") else { return };
        let input: serde_json::Value = serde_json::from_str(&input).unwrap();
        let mut batch = BatchBuilder::default();
        for event in input.as_array().unwrap() {
            let timestamp = event["headers"]["timestamp"].as_str().unwrap();
            batch.push(event["body"].as_str().unwrap().as_bytes()).header("timestamp", timestamp);
        }
        let batch = batch.finish();
        for (format, name) in [(WriteFormat::Writable, "writable"), (WriteFormat::Text, "text")] {
            let path = shared_path(&format!("flume/golden/sinks/hdfs-{name}.seq")).unwrap();
            let (records, mut file) = (parts(format, None).0, Vec::new());
            records.begin_file(&mut file);
            let header = file.len();
            records.serialize(&batch, &mut file).unwrap();
            let mut expected = std::fs::read(path).unwrap();
            for end in [header, expected.len()] {
                expected[end - 16..end].copy_from_slice(&file[header - 16..header]);
            }
            assert_eq!(file, expected, "{name}");
        }
    }
}
