//! The `tracing` layer. The thread that logs only writes its fields as text and appends them.

use std::cell::Cell;
use std::fmt::{Debug, Write};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber, span};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use crate::backlog::{Backlog, Settings};
use crate::source::Link;
use crate::threads;

/// The engine also reports for threads that it did not start, such as those of a client library.
const ENGINES_TARGETS: &str = "flumen_engine::";
/// The most memory that a thread keeps for its next line.
const KEPT_BYTES: usize = 16 << 10;

thread_local! {
    static SCRATCH: Cell<String> = const { Cell::new(String::new()) };
}

/// The settings of a `tracing` layer, from [`Agent::layer`](crate::Agent::layer).
///
/// An event's body is a line such as `2027-01-02T10:00:00.123Z INFO request{id=7}: shop::cart: paid
/// order=17`, and its headers are `systemName`, `level` and `timestamp`. Logging never waits for a
/// disk or the network. What the agent itself logs is left to the program's other layers.
#[must_use]
pub struct LayerBuilder {
    link: Link,
    /// `tracing` counts the more verbose level as the greater.
    levels: RangeInclusive<Level>,
    settings: Settings,
}

impl LayerBuilder {
    pub(crate) fn new(link: Link, system: String) -> Self {
        let max_age = Duration::from_millis(250);
        let settings = Settings { system, batch_size: 1000, max_age, buffer_bytes: 32 << 20 };
        Self { link, levels: Level::ERROR..=Level::INFO, settings }
    }

    /// Keeps the levels from one to the other, in either order. The default is INFO to ERROR.
    /// Other layers still get all.
    pub fn levels(self, from: Level, to: Level) -> Self {
        Self { levels: from.min(to)..=from.max(to), ..self }
    }

    /// Sends a batch once it has this many lines. The default is 1,000.
    pub fn batch_size(mut self, lines: usize) -> Self {
        self.settings.batch_size = lines.max(1);
        self
    }

    /// Sends a smaller batch before its first line is older than this. The default is 250 ms.
    pub fn max_age(mut self, age: Duration) -> Self {
        let day = Duration::from_secs(24 * 60 * 60);
        self.settings.max_age = age.clamp(Duration::from_millis(1), day);
        self
    }

    /// The memory for lines that wait for a full or slow channel, up to 1 GiB. Further lines are
    /// dropped, counted and reported. The default is 32 MiB.
    pub fn buffer_bytes(mut self, bytes: usize) -> Self {
        self.settings.buffer_bytes = bytes.min(1 << 30);
        self
    }

    /// The layer, to be added to a subscriber.
    pub fn build<S>(self) -> impl Layer<S> + Send + Sync + 'static
    where
        S: Subscriber + for<'span> LookupSpan<'span>,
    {
        let Self { link, levels, settings } = self;
        let backlog = Backlog::new(settings);
        let forwarded = backlog.clone();
        link.run(|intake| forwarded.forward(intake));
        // A warning needs the context of its spans, which are INFO by default.
        let of_spans = Level::INFO.max(*levels.end());
        let filter = filter_fn(move |callsite| match callsite.is_span() {
            true => *callsite.level() <= of_spans,
            false => {
                levels.contains(callsite.level()) && !callsite.target().starts_with(ENGINES_TARGETS)
            }
        });
        LogLayer(backlog).with_filter(filter.with_max_level_hint(of_spans))
    }
}

struct LogLayer(Arc<Backlog>);

/// A span's fields as text. All of these layers share it, and the first to see the span writes it.
struct SpanFields {
    text: String,
    writer: usize,
}

impl LogLayer {
    fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl<S: Subscriber + for<'span> LookupSpan<'span>> Layer<S> for LogLayer {
    fn on_new_span(&self, fields: &span::Attributes<'_>, id: &span::Id, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        let mut text = String::new();
        fields.record(&mut Fields(&mut text));
        let mut extensions = span.extensions_mut();
        if extensions.get_mut::<SpanFields>().is_none() {
            extensions.insert(SpanFields { text, writer: self.identity() });
        }
    }

    fn on_record(&self, id: &span::Id, fields: &span::Record<'_>, context: Context<'_, S>) {
        // Outside the span's lock, since a value may log as it is written.
        let mut text = String::new();
        fields.record(&mut Fields(&mut text));
        if let Some(span) = context.span(id)
            && let Some(known) = span.extensions_mut().get_mut::<SpanFields>()
            && known.writer == self.identity()
        {
            known.text += &text;
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        // Each line that delivering logs would have to be delivered in its turn.
        if threads::is_an_agents() {
            return;
        }
        // The buffer is taken, not borrowed: a value may log too, and so may a thread that is ending.
        let mut line = SCRATCH.try_with(Cell::take).unwrap_or_default();
        for span in context.event_scope(event).into_iter().flat_map(|scope| scope.from_root()) {
            line += span.name();
            let extensions = span.extensions();
            if let Some(fields) = extensions.get::<SpanFields>().and_then(|own| own.text.get(1..)) {
                line.extend(["{", fields, "}"]);
            }
            line += ": ";
        }
        line.extend([event.metadata().target(), ":"]);
        event.record(&mut Fields(&mut line));
        self.0.push(*event.metadata().level(), &line);
        line.clear();
        line.shrink_to(KEPT_BYTES);
        _ = SCRATCH.try_with(|scratch| scratch.set(line));
    }
}

/// Appends ` name=value` for each field, and the message as it is.
struct Fields<'a>(&'a mut String);

impl Fields<'_> {
    #[inline]
    fn begin(&mut self, field: &Field) -> &mut String {
        self.0.push(' ');
        if field.name() != "message" {
            self.0.extend([field.name().trim_start_matches("r#"), "="]);
        }
        self.0
    }
}

impl Visit for Fields<'_> {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        _ = write!(self.begin(field), "{value:?}");
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "message" => self.begin(field).push_str(value),
            _ => self.record_debug(field, &value),
        }
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.begin(field).push_str(itoa::Buffer::new().format(value));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.begin(field).push_str(itoa::Buffer::new().format(value));
    }

    fn record_error(&mut self, field: &Field, error: &(dyn std::error::Error + 'static)) {
        let line = self.begin(field);
        _ = write!(line, "{error}");
        for cause in std::iter::successors(error.source(), |cause| cause.source()) {
            _ = write!(line, ": {cause}");
        }
    }
}
