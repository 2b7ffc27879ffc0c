//! Reading the body of a request within the source's limits.

use std::io::Read;

use bytes::Bytes;
use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use flumen_engine::config::ByteSize;
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_ENCODING, HeaderMap};

use super::Refusal;
use crate::listen::Share;

const INFLATE_STEP: u64 = 64 << 10;
/// The most memory that a stated length gets before its bytes have come.
const MOST_RESERVED: u64 = 1 << 20;

/// The whole body, decompressed. `limit` holds both before and after that.
pub async fn read(
    headers: &HeaderMap,
    body: Incoming,
    limit: ByteSize,
    share: &Share,
) -> Result<Bytes, Refusal> {
    let encoding = headers.get(CONTENT_ENCODING).map(|name| name.as_bytes().to_ascii_lowercase());
    let sent = receive(body, limit).await?;
    match encoding.as_deref() {
        None | Some(b"" | b"identity") => Ok(sent),
        Some(b"gzip" | b"x-gzip") => inflate(MultiGzDecoder::new(&sent[..]), limit, share).await,
        Some(b"deflate") if is_zlib(&sent) => {
            inflate(ZlibDecoder::new(&sent[..]), limit, share).await
        }
        Some(b"deflate") => inflate(DeflateDecoder::new(&sent[..]), limit, share).await,
        Some(_) => Err(Refusal::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "the Content-Encoding is neither gzip nor deflate",
        )),
    }
}

/// HTTP's `deflate` means zlib's format, but .NET leaves out its header.
fn is_zlib(body: &[u8]) -> bool {
    let header = body.first_chunk().map_or(0, |header| u16::from_be_bytes(*header));
    header & 0x0F00 == 0x0800 && header.is_multiple_of(31)
}

async fn receive(mut body: Incoming, limit: ByteSize) -> Result<Bytes, Refusal> {
    let stated = body.size_hint().lower();
    check_size(stated, limit, "the body")?;
    let mut whole = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| {
            let error = anyhow::Error::new(error).context("the body did not arrive in full");
            Refusal::new(StatusCode::BAD_REQUEST, error)
        })?;
        let Ok(data) = frame.into_data() else { continue };
        if whole.is_empty() {
            if data.len() as u64 == stated {
                return Ok(data);
            }
            whole.reserve_exact(stated.min(MOST_RESERVED) as usize);
        }
        check_size((whole.len() + data.len()) as u64, limit, "the body")?;
        whole.extend_from_slice(&data);
    }
    Ok(whole.into())
}

async fn inflate(mut input: impl Read, limit: ByteSize, share: &Share) -> Result<Bytes, Refusal> {
    let mut whole = Vec::new();
    loop {
        let count = (&mut input).take(INFLATE_STEP).read_to_end(&mut whole).map_err(|error| {
            Refusal::new(
                StatusCode::BAD_REQUEST,
                format!("the body cannot be decompressed: {error}"),
            )
        })?;
        check_size(whole.len() as u64, limit, "the decompressed body")?;
        if (count as u64) < INFLATE_STEP {
            return Ok(whole.into());
        }
        share.grow(count).await;
        tokio::task::yield_now().await;
    }
}

fn check_size(size: u64, limit: ByteSize, subject: &str) -> Result<(), Refusal> {
    if size <= limit.0 {
        return Ok(());
    }
    let reason = format!("{subject} is larger than `maxRequestSize`, {}", String::from(limit));
    Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason))
}
