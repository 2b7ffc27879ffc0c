use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use flumen_engine::config::{ByteSize, Check, Invalid};
use flumen_engine::plugin::Plugin;
use flumen_engine::{Batch, BatchBuilder, MAX_HEADERS, Result};
use hyper::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{HttpHandler, Refusal, Request};

const MORPHLINE: &str = "org.apache.flume.sink.solr.morphline.BlobHandler";

/// Makes one event of a request's body, with the parameters of its query as headers.
///
/// Under the name of the morphline sink's `BlobHandler`, it also sets the header `Content-Type`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Blob {
    /// Parameters without which a request is refused.
    #[serde(default)]
    mandatory_parameters: Vec<String>,
    /// The size past which a body is refused, if that is less than the source's `maxRequestSize`.
    max_blob_length: Option<ByteSize>,
    #[serde(skip)]
    keeps_content_type: bool,
}

flumen_engine::register!(Blob);

impl Plugin for Blob {
    type Kind = dyn HttpHandler;
    const NAMES: &[&str] =
        &["blob", "BLOBHandler", "org.apache.flume.source.http.BLOBHandler", MORPHLINE];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn HttpHandler>, Invalid> {
        let name = check.value::<String>("")?.or(check.value("type")?).unwrap_or_default();
        Ok(Box::new(Self { keeps_content_type: name.eq_ignore_ascii_case(MORPHLINE), ..self }))
    }
}

impl HttpHandler for Blob {
    fn events(&self, request: &Request) -> Result<Batch> {
        if self.max_blob_length.is_some_and(|most| request.body().len() as u64 > most.0) {
            let reason = "the body is larger than `handler.maxBlobLength`";
            bail!(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason));
        }
        let mut headers = BTreeMap::new();
        for (name, value) in request.parameters() {
            headers.entry(name).or_insert(value);
            ensure!(headers.len() <= MAX_HEADERS, "there are more than {MAX_HEADERS} parameters");
        }
        for name in &self.mandatory_parameters {
            ensure!(headers.contains_key(name.as_str()), "the parameter `{name}` is missing");
        }
        if let Some(kind) = request.header("content-type").filter(|_| self.keeps_content_type) {
            headers.entry("Content-Type".into()).or_insert(kind.into());
        }
        let mut builder = BatchBuilder::with_capacity(request.body().len() + 1);
        let headers = headers.iter().map(|(name, value)| (name.as_ref(), value.as_ref()));
        builder.push_with_headers(headers, |body| body.extend_from_slice(request.body()));
        Ok(builder.finish())
    }
}
