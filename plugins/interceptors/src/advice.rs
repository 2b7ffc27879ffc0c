//! Which built-in may take the place of a Java interceptor, going by its name.

use flumen_engine::plugin::{Unavailable, java_class};

/// Words in a class's name, and what serves for them.
const STAND_INS: [(&[&str], &str); 7] = [
    (&["etl", "valid", "clean", "json"], "`json_filter` takes out invalid JSON"),
    (&["time", "date"], "`event_time` takes the time from a JSON field or the text"),
    (
        &["json", "field", "header", "key", "tenant", "extract"],
        "`json_headers` copies JSON fields to headers",
    ),
    (
        &["type", "topic", "rout", "multi", "categor", "tag"],
        "`classify` sets a header by what the body contains",
    ),
    (
        &["nginx", "accesslog", "httpd", "weblog"],
        "`access_log` turns nginx and Apache lines into JSON",
    ),
    (
        &["filter", "drop"],
        "`header_filter` and `regex_filter` keep events by their headers or body",
    ),
    (&["mask", "replace", "redact"], "`search_replace` rewrites the body"),
];

flumen_engine::inventory::submit!(Unavailable { advise });

fn advise(kind: &str, name: &str) -> Option<String> {
    // An unknown name among Flume's own is a typing mistake.
    if kind != "interceptor" || name.starts_with("org.apache.flume.interceptor.") {
        return None;
    }
    let class = java_class(name)?.to_lowercase();
    let fitting =
        STAND_INS.iter().filter(|(words, _)| words.iter().any(|word| class.contains(word)));
    let mut stand_ins: Vec<_> = fitting.map(|(_, advice)| *advice).collect();
    if stand_ins.is_empty() {
        stand_ins.extend(STAND_INS[..4].iter().map(|(_, advice)| *advice));
    }
    Some(Unavailable::for_java_class(name, &stand_ins.join("; ")))
}
