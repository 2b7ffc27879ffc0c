//! Flume's interceptors that set one header whatever the event holds.

use flumen_engine::config::{Check, Invalid, Text, yes};
use flumen_engine::plugin::{Interceptor, Plugin};
use flumen_engine::{Batch, Refusals, Verdict};
use schemars::JsonSchema;
use serde::Deserialize;

/// Sets a header that all events share. It costs the same for any number of them.
pub fn stamp(batch: &mut Batch, name: &str, value: &str, preserve_existing: bool) -> Refusals {
    if preserve_existing {
        batch.set_header_if_absent(name, value);
    } else {
        batch.set_header(name, value);
    }
    Refusals::none()
}

/// The header that sinks take an event's time from.
pub fn timestamp_header() -> String {
    "timestamp".to_owned()
}

/// Sets a header to the time at which the source took the event in, in milliseconds since 1970.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Timestamp {
    /// The header to set.
    #[serde(default = "timestamp_header")]
    header_name: String,
    /// Whether an event that has the header keeps its value.
    #[serde(default)]
    preserve_existing: bool,
}

flumen_engine::register!(Timestamp);

impl Plugin for Timestamp {
    type Kind = dyn Interceptor;
    const NAMES: &[&str] =
        &["timestamp", "org.apache.flume.interceptor.TimestampInterceptor$Builder"];

    fn build(self, _: &mut Check<'_>) -> Result<Box<dyn Interceptor>, Invalid> {
        Ok(Box::new(self))
    }
}

impl Interceptor for Timestamp {
    fn intercept(&self, batch: &mut Batch) -> Refusals {
        let time = batch.received().to_string();
        stamp(batch, &self.header_name, &time, self.preserve_existing)
    }
}

/// Sets a header to a fixed value.
#[derive(Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Static {
    /// The header to set.
    key: String,
    /// Its value.
    value: Text,
    /// Whether an event that has the header keeps its value.
    preserve_existing: bool,
}

impl Default for Static {
    fn default() -> Self {
        Self { key: "key".to_owned(), value: Text("value".to_owned()), preserve_existing: true }
    }
}

flumen_engine::register!(Static);

impl Plugin for Static {
    type Kind = dyn Interceptor;
    const NAMES: &[&str] = &["static", "org.apache.flume.interceptor.StaticInterceptor$Builder"];

    fn build(self, _: &mut Check<'_>) -> Result<Box<dyn Interceptor>, Invalid> {
        Ok(Box::new(self))
    }
}

impl Interceptor for Static {
    fn intercept(&self, batch: &mut Batch) -> Refusals {
        stamp(batch, &self.key, &self.value.0, self.preserve_existing)
    }
}

/// Gives each event a random UUID in a header.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Uuid {
    /// The header to set.
    #[serde(default = "id_header")]
    header_name: String,
    /// Whether an event that has the header keeps its value.
    #[serde(default = "yes")]
    preserve_existing: bool,
    /// Text to put before each UUID.
    #[serde(default)]
    prefix: String,
}

fn id_header() -> String {
    "id".to_owned()
}

flumen_engine::register!(Uuid);

impl Plugin for Uuid {
    type Kind = dyn Interceptor;
    const NAMES: &[&str] =
        &["uuid", "org.apache.flume.sink.solr.morphline.UUIDInterceptor$Builder"];

    fn build(self, _: &mut Check<'_>) -> Result<Box<dyn Interceptor>, Invalid> {
        Ok(Box::new(self))
    }
}

impl Interceptor for Uuid {
    fn intercept(&self, batch: &mut Batch) -> Refusals {
        // Stores drop events by these ids, so they come from the system, in one call for the batch.
        let mut random = vec![[0; 16]; batch.len()];
        getrandom::fill(random.as_flattened_mut()).expect("the system gives random bytes");
        let (mut id, mut digits) = (self.prefix.clone(), uuid::Uuid::encode_buffer());
        batch.edit(|event| {
            if !(self.preserve_existing && event.header(&self.header_name).is_some())
                && let Some(bytes) = random.pop()
            {
                let uuid = uuid::Builder::from_random_bytes(bytes).into_uuid();
                id.truncate(self.prefix.len());
                id += uuid.hyphenated().encode_lower(&mut digits);
                event.set_header(&self.header_name, &id);
            }
            Verdict::Keep
        })
    }
}
