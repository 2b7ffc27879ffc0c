//! Interceptors for bodies that are JSON.

use std::collections::BTreeMap;

use flumen_engine::config::{Check, Invalid};
pub use flumen_engine::json as fields;
use flumen_engine::plugin::{Interceptor, Plugin};
use flumen_engine::{Batch, Refusals};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::failure::{OnFailure, Policy};

/// Takes out the events whose body is not valid JSON.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct FilterSettings {
    /// Whether the body must be an object, so that `17` and `[]` fail too.
    #[serde(default)]
    objects_only: bool,
    /// For an event that fails: `keep`, `drop` or `dead_letter`.
    #[serde(default = "OnFailure::dead_letter")]
    on_failure: OnFailure,
}

struct Filter {
    objects_only: bool,
    policy: Policy,
}

flumen_engine::register!(FilterSettings);

impl Plugin for FilterSettings {
    type Kind = dyn Interceptor;
    const NAMES: &[&str] = &["json_filter"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Interceptor>, Invalid> {
        let policy = Policy::new(self.on_failure, check);
        Ok(Box::new(Filter { objects_only: self.objects_only, policy }))
    }
}

impl Interceptor for Filter {
    fn intercept(&self, batch: &mut Batch) -> Refusals {
        self.policy.edit(batch, |event| {
            fields::validate(event.body())?;
            if self.objects_only && !event.body().trim_ascii_start().starts_with(b"{") {
                return Err("the body is not a JSON object");
            }
            Ok(())
        })
    }
}

/// Copies fields of a JSON body to headers.
///
/// A field is named by its path, such as `user.id` or `items.0.sku`. One that is absent or null
/// sets nothing.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct HeadersSettings {
    /// A list of paths. Each sets the header of the same name.
    #[serde(default)]
    fields: Vec<String>,
    /// For a header's name, the path of the field that sets it.
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// Whether an event that has a header keeps its value.
    #[serde(default)]
    preserve_existing: bool,
    /// For an event that is not JSON: `keep`, `drop` or `dead_letter`.
    #[serde(default = "OnFailure::keep")]
    on_failure: OnFailure,
}

struct Headers {
    names: Vec<String>,
    paths: Vec<String>,
    preserve_existing: bool,
    policy: Policy,
}

flumen_engine::register!(HeadersSettings);

impl Plugin for HeadersSettings {
    type Kind = dyn Interceptor;
    const NAMES: &[&str] = &["json_headers"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Interceptor>, Invalid> {
        let same_name = self.fields.into_iter().map(|path| (path.clone(), path));
        let (names, paths): (Vec<_>, _) = same_name.chain(self.headers).unzip();
        if names.is_empty() {
            return Err(check.error("fields", "list the fields to copy, or set `headers.<name>`"));
        }
        if names.len() > fields::MOST_PATHS {
            let most = fields::MOST_PATHS;
            return Err(
                check.error("", format_args!("it takes {most} fields; add another for more"))
            );
        }
        let policy = Policy::new(self.on_failure, check);
        Ok(Box::new(Headers { names, paths, preserve_existing: self.preserve_existing, policy }))
    }
}

impl Interceptor for Headers {
    fn intercept(&self, batch: &mut Batch) -> Refusals {
        // Room for a short header from each field, as far as the bodies can hold that many fields.
        let count = (batch.len() * self.names.len()).min(batch.body_bytes() / 8);
        batch.reserve_headers(count, count * 16);
        let mut found = vec![None; self.paths.len()];
        self.policy.edit(batch, |event| {
            let json = fields::find(event.body(), &self.paths, &mut found)?;
            for (name, bounds) in self.names.iter().zip(&found) {
                if let Some(text) = bounds.clone().and_then(|bounds| fields::text_of(&json[bounds]))
                    && !(self.preserve_existing && event.header(name).is_some())
                {
                    event.set_header(name, &text);
                }
            }
            Ok(())
        })
    }
}

/// Replaces a JSON body with one of its fields.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct BodySettings {
    /// The field's path, such as `log` or `data.message`. A string loses its quotes and escapes.
    field: String,
    /// For an event that lacks the field: `keep`, `drop` or `dead_letter`.
    #[serde(default = "OnFailure::dead_letter")]
    on_failure: OnFailure,
}

struct Body {
    path: String,
    policy: Policy,
}

flumen_engine::register!(BodySettings);

impl Plugin for BodySettings {
    type Kind = dyn Interceptor;
    const NAMES: &[&str] = &["json_body"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Interceptor>, Invalid> {
        Ok(Box::new(Body { path: self.field, policy: Policy::new(self.on_failure, check) }))
    }
}

impl Interceptor for Body {
    fn intercept(&self, batch: &mut Batch) -> Refusals {
        self.policy.edit(batch, |event| {
            let text = fields::field(event.body(), &self.path)?;
            event.set_body(|out| out.extend_from_slice(text.as_bytes()));
            Ok(())
        })
    }
}
