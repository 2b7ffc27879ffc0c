//! The keys that let senders in.

use base64::prelude::{BASE64_STANDARD, Engine};
use flumen_engine::config::Secret;
use hyper::StatusCode;
use hyper::header::AUTHORIZATION;
use hyper::http::request::Parts;
use subtle::{Choice, ConstantTimeEq};

use super::Refusal;

/// Settings that are surely meant as `handler.apiKeys`.
pub const MISSPELLINGS: [&str; 8] = [
    "apiKeys",
    "apiKey",
    "handler.apiKey",
    "handler.apikeys",
    "handler.apikey",
    "handler.api_keys",
    "handler.api-keys",
    "handler.keys",
];

/// Whether a key may stand in the query under this name.
pub fn is_parameter(name: &str) -> bool {
    ["access_token", "api_key", "apikey"].iter().any(|known| known.eq_ignore_ascii_case(name))
}

/// Succeeds if there are no `keys`, or the request shows one. The time taken tells nothing of what
/// a key holds, and the refusal nothing of what was shown.
pub fn admit(keys: &[Secret], head: &Parts) -> Result<(), Refusal> {
    if keys.is_empty() {
        return Ok(());
    }
    let (mut has_any, mut is_known) = (false, Choice::from(0));
    shown_keys(head, |shown| {
        has_any = true;
        keys.iter().for_each(|key| is_known |= key.0.as_bytes().ct_eq(shown));
    });
    let reason = match (is_known.into(), has_any) {
        (true, _) => return Ok(()),
        (false, true) => "the key is not one of `handler.apiKeys`",
        (false, false) => "a key is required; send `Authorization: Bearer` and the key",
    };
    Err(Refusal::new(StatusCode::UNAUTHORIZED, reason))
}

fn shown_keys(head: &Parts, mut each: impl FnMut(&[u8])) {
    let authorization = head.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    match authorization.and_then(|value| value.split_once(' ')) {
        // Some clients give the key as the user, and others as the password.
        Some((scheme, pair)) if scheme.eq_ignore_ascii_case("basic") => {
            let pair = BASE64_STANDARD.decode(pair.trim()).unwrap_or_default();
            pair.splitn(2, |byte| *byte == b':').for_each(&mut each);
        }
        Some((_, key)) => each(key.trim().as_bytes()),
        None => {}
    }
    if let Some(key) = head.headers.get("x-api-key") {
        each(key.as_bytes());
    }
    let mut query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    if let Some((_, key)) = query.find(|(name, _)| is_parameter(name)) {
        each(key.as_bytes());
    }
}
