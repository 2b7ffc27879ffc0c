//! What each path answers.

use std::borrow::Cow;
use std::collections::BTreeMap;

use bytes::Bytes;
use flumen_engine::config::did_you_mean;
use flumen_engine::runtime::{Component, Observer};
use http_body_util::{Either, Full};
use hyper::header::{
    ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HeaderName, HeaderValue,
    REFERRER_POLICY, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;

use super::access::{Access, is_from_another_site};
use super::page;
use super::tap::{MOST_RATE, Samples};
use crate::health::State;
use crate::history::History;
use crate::status::{Status, id_of};
use crate::{flume, prometheus};

type Response = hyper::Response<Either<Full<Bytes>, Samples>>;
type Refusal = (StatusCode, Cow<'static, str>);

const EVERY_ANSWER: [(HeaderName, &str); 5] = [
    (CACHE_CONTROL, "no-store"),
    (CONTENT_SECURITY_POLICY, page::POLICY),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    (REFERRER_POLICY, "no-referrer"),
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
];

pub struct Site {
    pub observer: Observer,
    /// The page's address, if there is a port.
    pub page: Option<String>,
    pub history: Mutex<History>,
}

impl Site {
    pub fn status(&self) -> Status {
        Status {
            page: self.page.clone(),
            ..Status::of(&self.observer, &self.observer.components())
        }
    }

    pub fn answer(&self, request: &Parts, access: Access) -> Response {
        let mut response = self.route(request, access).unwrap_or_else(refuse);
        let headers = EVERY_ANSWER.map(|(name, value)| (name, HeaderValue::from_static(value)));
        response.headers_mut().extend(headers);
        response
    }

    fn route(&self, request: &Parts, access: Access) -> Result<Response, Refusal> {
        let path = request.uri.path();
        if ![Method::GET, Method::HEAD].contains(&request.method) {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "this port can only be read".into()));
        }
        if let Some((content_type, content)) = page::file(path) {
            return Ok(whole(content_type, content));
        }
        if access == Access::None {
            return Err((StatusCode::FORBIDDEN, "ask for localhost, or give the token".into()));
        }
        if path.starts_with("/api/") && is_from_another_site(&request.headers) {
            return Err((StatusCode::FORBIDDEN, "other websites may not ask for this".into()));
        }
        let query: BTreeMap<_, _> =
            form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes()).collect();
        let (components, id) = (self.observer.components(), query.get("component").map(|id| &**id));
        Ok(match path {
            "/metrics" => json(&flume::metrics(
                &components,
                &Status::of(&self.observer, &components).components,
            )),
            "/metrics/prometheus" => {
                whole(prometheus::CONTENT_TYPE, prometheus::render(&self.observer))
            }
            "/health" => health(&self.status_for(access)),
            "/api/status" => json(&self.status_for(access)),
            "/api/history" => json(&self.history.lock().chart(id)),
            "/api/trends" => json(&self.history.lock().trends()),
            "/api/settings" | "/api/tap" if access < Access::Full => {
                return Err((
                    StatusCode::UNAUTHORIZED,
                    "samples and settings need the token".into(),
                ));
            }
            "/api/settings" => json(&Vec::from_iter(find(&components, id)?.description.settings())),
            "/api/tap" => {
                let rate = rate(query.get("rate").map(|rate| &**rate))?;
                let samples = Samples::new(find(&components, id)?.tap(), rate);
                with_type("application/x-ndjson", Either::Right(samples))
            }
            _ => return Err((StatusCode::NOT_FOUND, "there is no such page".into())),
        })
    }

    fn status_for(&self, access: Access) -> Status {
        let mut status = self.status();
        if access < Access::Full {
            status.withhold_quotes();
        }
        status
    }
}

fn health(status: &Status) -> Response {
    let is_stuck = status.state == State::Stuck;
    let mut response = json(&json!({"status": status.state, "problems": status.findings}));
    *response.status_mut() =
        if is_stuck { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
    response
}

fn find<'a>(components: &'a [Component], id: Option<&str>) -> Result<&'a Component, Refusal> {
    let (id, ids) = (id.unwrap_or_default(), Vec::from_iter(components.iter().map(id_of)));
    let index = ids.iter().position(|known| known == id).ok_or_else(|| {
        let hint = did_you_mean(id, ids.iter().map(String::as_str));
        (StatusCode::NOT_FOUND, format!("there is no component `{id}`{hint}").into())
    });
    Ok(&components[index?])
}

fn rate(text: Option<&str>) -> Result<usize, Refusal> {
    let rate = text.unwrap_or("20").parse().ok().filter(|rate| (1..=MOST_RATE).contains(rate));
    rate.ok_or((StatusCode::BAD_REQUEST, format!("the rate must be from 1 to {MOST_RATE}").into()))
}

fn refuse((status, reason): Refusal) -> Response {
    let mut response = whole("text/plain; charset=utf-8", format!("{reason}\n"));
    *response.status_mut() = status;
    let advice = match status {
        StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer")),
        StatusCode::METHOD_NOT_ALLOWED => Some((ALLOW, "GET, HEAD")),
        _ => None,
    };
    response
        .headers_mut()
        .extend(advice.map(|(name, text)| (name, HeaderValue::from_static(text))));
    response
}

fn json(value: &impl Serialize) -> Response {
    let mut text = serde_json::to_vec(value).expect("every key is a string");
    text.push(b'\n');
    whole("application/json; charset=utf-8", text)
}

fn whole(content_type: &'static str, content: impl Into<Bytes>) -> Response {
    with_type(content_type, Either::Left(Full::new(content.into())))
}

fn with_type(content_type: &'static str, body: Either<Full<Bytes>, Samples>) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
