use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flumen_engine::config::{ByteSize, Check, Invalid, Secret};
use flumen_engine::lines::Multiline;
use flumen_engine::plugin::{Intake, Plugin, Source, Task};
use flumen_engine::{Result, async_trait};
use http_body_util::Full;
use hyper::body::{Body, Incoming};
use hyper::header::{
    ALLOW, CONTENT_TYPE, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::AsyncReadExt;

use super::{HttpHandler, Refusal, Request, body, keys};
use crate::Stream;
use crate::listen::{Address, Connection, Listener, ListenerSettings, Socket};

const HEALTH_PATH: &str = "/health";
/// It also limits the size of a request's line and headers.
const READ_BUFFER: usize = 128 << 10;
/// Whatever a handler makes of this much still fits in a batch.
const LARGEST_REQUEST: u64 = 256 << 20;
const LINGER: Duration = Duration::from_secs(2);

/// Takes events from HTTP requests to any path, and answers 200 once the channels have them.
///
/// A request is stored whole or not at all. A channel that stays full gives 503. Bodies may be
/// compressed with gzip or deflate. `GET /health` answers 200 and stores nothing.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Settings {
    #[serde(rename = "+address")]
    address: Address,
    /// The HTTP handler that reads requests; without it, `json`. Its settings go below this key.
    #[serde(rename = "handler")]
    _handler: Option<String>,
    /// A list of keys. A request that shows none of them gives 401. Without it, none is asked for.
    #[serde(rename = "handler.apiKeys")]
    keys: Option<Vec<Secret>>,
    /// The largest body, both as it is sent and decompressed. A larger one gives 413.
    #[serde(default = "ByteSize::mib::<32>")]
    max_request_size: ByteSize,
    #[serde(rename = "+listener")]
    listener: ListenerSettings,
}

flumen_engine::register!(Settings);

struct HttpSource {
    listener: Listener,
    service: Arc<Service>,
}

struct Service {
    handler: Box<dyn HttpHandler>,
    keys: Vec<Secret>,
    limit: ByteSize,
}

impl Plugin for Settings {
    type Kind = dyn Source;
    const NAMES: &[&str] = &["http", "org.apache.flume.source.http.HTTPSource"];
    const IGNORED: &[&str] = &["QueuedThreadPool.*", "HttpConfiguration.*", "ServerConnector.*"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Source>, Invalid> {
        let handler = check.plugin("handler", Some("json"));
        let listener = self.listener.build(self.address, check);
        if !(1..=LARGEST_REQUEST).contains(&self.max_request_size.0) {
            return Err(check.error("maxRequestSize", "it must be from 1 byte to 256MiB"));
        }
        // Left out in silence, these would let senders in that Flume kept out.
        if check.has("SslContextFactory") {
            check.ignore("SslContextFactory.*");
            let problem = "these keys are Jetty's; use `keystore`, `truststore` and \
                           `require-client-cert`";
            return Err(check.error("SslContextFactory", problem));
        }
        let keys = self.keys.unwrap_or_default();
        if keys.is_empty() && check.has("handler.apiKeys") {
            return Err(
                check.error("handler.apiKeys", "it lists no key, which would let anyone in")
            );
        }
        let handler = handler?;
        if keys.is_empty()
            && let Some(key) = keys::MISSPELLINGS.iter().find(|key| check.is_unread(key))
        {
            let problem = "the setting is `handler.apiKeys`; as it is, anyone would be let in";
            let invalid = check.error(key, problem);
            check.ignore(key);
            return Err(invalid);
        }
        let service = Arc::new(Service { handler, keys, limit: self.max_request_size });
        Ok(Box::new(HttpSource { listener: listener?, service }))
    }
}

#[async_trait]
impl Source for HttpSource {
    async fn start(&self, intake: Intake) -> Result<Task> {
        let service = self.service.clone();
        let serve = move |socket, connection| service.clone().serve(socket, connection);
        self.listener.start(intake, serve).await
    }

    fn multiline(&self) -> Option<Multiline> {
        self.service.handler.multiline()
    }
}

impl Service {
    async fn serve(self: Arc<Self>, socket: Socket, connection: Connection) -> Result<()> {
        let mut stream = connection.secure(socket).await?;
        let served = {
            let service = service_fn(|request| self.answer(request, &connection));
            // With `half_close`, the socket is not read while a request waits for its channel, so
            // that wait does not count as the sender's silence.
            let mut http = pin!(
                http1::Builder::new()
                    .half_close(true)
                    .max_buf_size(READ_BUFFER)
                    .serve_connection(TokioIo::new(&mut stream), service)
            );
            tokio::select! {
                biased;
                served = &mut http => served,
                () = connection.intake.stopped() => {
                    http.as_mut().graceful_shutdown();
                    http.await
                }
            }
        };
        if served.as_ref().err().is_none_or(hyper::Error::is_parse)
            && !connection.intake.is_stopped()
        {
            _ = tokio::time::timeout(LINGER, discard(stream, &connection)).await;
        }
        Ok(served
            .or_else(|error| if error.is_incomplete_message() { Ok(()) } else { Err(error) })?)
    }

    async fn answer(
        &self,
        request: hyper::Request<Incoming>,
        connection: &Connection,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let (head, body) = request.into_parts();
        let only_looks = matches!(head.method, Method::GET | Method::HEAD) && body.is_end_stream();
        if only_looks && head.uri == HEALTH_PATH {
            connection.share.keep(0);
            return Ok(Response::default());
        }
        let hides_keys = !self.keys.is_empty();
        let mut request = Request { head, body: Bytes::new(), peer: connection.peer, hides_keys };
        let stored = self.store(&mut request, body, connection).await;
        connection.share.keep(0);
        let mut answer =
            stored.map_or_else(|refusal| refuse(refusal, connection), |()| Response::default());
        self.handler.answer(&request, &mut answer);
        Ok(answer.map(Full::new))
    }

    async fn store(
        &self,
        request: &mut Request,
        body: Incoming,
        Connection { intake, share, .. }: &Connection,
    ) -> Result<(), Refusal> {
        let only = |status| Err(Refusal::new(status, "only POST and GET are served"));
        match request.head.method {
            Method::POST | Method::GET => {}
            Method::OPTIONS if self.handler.serves_browsers() => return Ok(()),
            Method::OPTIONS | Method::TRACE => return only(StatusCode::FORBIDDEN),
            _ => return only(StatusCode::METHOD_NOT_ALLOWED),
        }
        // Before the body is read, so that a stranger's is neither held nor decompressed.
        keys::admit(&self.keys, &request.head)?;
        request.body = tokio::select! {
            biased;
            body = body::read(&request.head.headers, body, self.limit, share) => body?,
            () = intake.stopped() => {
                return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the source is stopping"));
            }
        };
        let batch = self.handler.events(request);
        request.body = Bytes::new();
        let batch = batch.map_err(|error| {
            error.downcast().unwrap_or_else(|error| Refusal::new(StatusCode::BAD_REQUEST, error))
        })?;
        intake.offer(batch).await.map_err(|why| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, why))
    }
}

fn refuse(Refusal { status, reason }: Refusal, connection: &Connection) -> Response<Bytes> {
    let peer = connection.peer;
    connection.intake.context().report(format_args!("{peer} was answered {status}: {reason:.300}"));
    let (text, advice) = match status {
        // The cause may name the agent's own files.
        StatusCode::SERVICE_UNAVAILABLE => {
            ("the events cannot be stored now; send them again", Some((RETRY_AFTER, "1")))
        }
        StatusCode::METHOD_NOT_ALLOWED => (reason.as_str(), Some((ALLOW, "GET, POST"))),
        StatusCode::UNAUTHORIZED => (reason.as_str(), Some((WWW_AUTHENTICATE, "Bearer"))),
        _ => (reason.as_str(), None),
    };
    let mut response = Response::new(Bytes::from(format!("{text}\n")));
    *response.status_mut() = status;
    let plain = [(CONTENT_TYPE, "text/plain; charset=utf-8"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    for (name, value) in plain.into_iter().chain(advice) {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Closing with a refused body unread would reset the connection before its sender has the answer.
async fn discard(mut stream: Stream, connection: &Connection) {
    let mut buffer = vec![0; 16 << 10];
    while stream.read(&mut buffer).await.is_ok_and(|count| count > 0) {
        connection.share.keep(0);
    }
}
