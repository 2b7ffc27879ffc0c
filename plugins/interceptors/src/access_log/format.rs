//! The formats of nginx's `log_format` and Apache's `LogFormat`, as one list of parts.

use memchr::memmem::Finder;

/// Apache's letters, with nginx's names for the same values where it has them.
#[rustfmt::skip]
const APACHE: [(char, &str); 27] = [
    ('a', "remote_addr"), ('h', "remote_addr"), ('A', "server_addr"), ('b', "body_bytes_sent"),
    ('B', "body_bytes_sent"), ('D', "request_time_us"), ('f', "request_filename"),
    ('H', "server_protocol"), ('I', "request_length"), ('k', "keepalive_requests"),
    ('l', "remote_ident"), ('L', "log_id"), ('m', "request_method"), ('O', "bytes_sent"),
    ('p', "server_port"), ('P', "pid"), ('q', "query_string"), ('r', "request"), ('R', "handler"),
    ('s', "status"), ('S', "bytes_transferred"), ('T', "request_time"), ('u', "remote_user"),
    ('U', "uri"), ('v', "server_name"), ('V', "host"), ('X', "connection_status"),
];
/// Apache's letters that take a name in braces, with what nginx puts before the name.
const APACHE_NAMED: [(char, &str); 5] =
    [('i', "http_"), ('o', "sent_http_"), ('C', "cookie_"), ('e', "env_"), ('n', "note_")];
#[rustfmt::skip]
const NUMBERS: [&str; 15] = [
    "bytes_sent", "bytes_transferred", "connection", "connection_requests", "keepalive_requests",
    "msec", "pid", "remote_port", "request_length", "request_time", "request_time_us",
    "request_time_ms", "server_port", "status", "content_length",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    /// A line in which it is neither a number nor `-` does not fit the format.
    Number,
    /// A number for which Apache writes `-` in place of 0.
    Bytes,
    Request,
    LocalTime,
    IsoTime,
}

pub struct Field {
    pub name: String,
    pub kind: Kind,
    /// The text that follows it. Only the last field may have none.
    pub end: Finder<'static>,
}

/// Some text, and the fields that follow it.
pub struct Format {
    pub start: String,
    pub fields: Vec<Field>,
}

impl Format {
    pub fn new(format: &str) -> Result<Self, String> {
        let format = format.replace("\\\"", "\"").replace("\\t", "\t");
        let format = if format.contains('$') { format } else { from_apache(&format)? };
        let mut pieces = format.split('$');
        let start = pieces.next().unwrap_or_default().to_owned();
        let mut fields: Vec<Field> = Vec::new();
        for piece in pieces {
            let in_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
            let (name, end) = match piece.strip_prefix('{').and_then(|rest| rest.split_once('}')) {
                Some(braced) => braced,
                None => {
                    piece.split_at(piece.find(|letter| !in_name(letter)).unwrap_or(piece.len()))
                }
            };
            if name.is_empty() || !name.chars().all(in_name) {
                return Err("a `$` is not followed by a variable's name".to_owned());
            }
            if let Some(last) = fields.last().filter(|last| last.end.needle().is_empty()) {
                return Err(format!(
                    "nothing stands between `{}` and `{name}` to tell them apart",
                    last.name
                ));
            }
            let kind = kind_of(name);
            // A JSON object must not have a name twice.
            let is_taken = |name: &String| fields.iter().any(|field| field.name == *name);
            let numbered = (2..).map(|number| format!("{name}_{number}"));
            let name =
                std::iter::once(name.to_owned()).chain(numbered).find(|name| !is_taken(name));
            fields.push(Field {
                name: name.unwrap_or_default(),
                kind,
                end: Finder::new(end).into_owned(),
            });
        }
        if fields.is_empty() {
            return Err("give nginx's `log_format` or Apache's `LogFormat`, or leave it out for the common and combined formats".to_owned());
        }
        Ok(Self { start, fields })
    }
}

fn kind_of(name: &str) -> Kind {
    match name {
        "request" => Kind::Request,
        "time_local" => Kind::LocalTime,
        "time_iso8601" => Kind::IsoTime,
        "body_bytes_sent" => Kind::Bytes,
        _ if NUMBERS.contains(&name) => Kind::Number,
        _ => Kind::Text,
    }
}

/// Apache's format as nginx would write it.
fn from_apache(format: &str) -> Result<String, String> {
    // Apache's own way to log the path and the query, with nothing between them.
    let format = format.replace("%U%q", "${request_uri}");
    let (mut out, mut rest) = (String::new(), format.as_str());
    while let Some((literal, directive)) = rest.split_once('%') {
        out += literal;
        let directive = directive
            .trim_start_matches(|sign: char| "<>!,".contains(sign) || sign.is_ascii_digit());
        let braced = directive.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        let mut letters = braced.map_or(directive, |(_, after)| after).chars();
        let letter = letters.next().ok_or("it ends in a lone `%`")?;
        rest = letters.as_str();
        let known = |table: &[(char, &'static str)]| {
            table.iter().find(|known| known.0 == letter).map(|known| known.1)
        };
        out += &match (letter, braced.map(|(name, _)| name), known(&APACHE_NAMED), known(&APACHE)) {
            ('%', ..) => "%".to_owned(),
            ('t', None, ..) => "[$time_local]".to_owned(),
            ('t', Some(_), ..) => "${time_text}".to_owned(),
            ('T', Some(unit @ ("ms" | "us")), ..) => format!("${{request_time_{unit}}}"),
            ('p', Some("remote"), ..) => "${remote_port}".to_owned(),
            (_, Some(name), Some(prefix), _) => {
                let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
                format!("${{{prefix}{}}}", name.to_lowercase())
            }
            (.., Some(name)) => format!("${{{name}}}"),
            _ => return Err(format!("`%{letter}` is not one of Apache's fields")),
        };
    }
    Ok(out + rest)
}
