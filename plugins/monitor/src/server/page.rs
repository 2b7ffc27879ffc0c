//! The page's files, which are part of the program.

/// The page runs only its own scripts and styles, talks only to the agent, cannot be framed, and
/// cannot turn text into markup even by mistake.
pub const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../page/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "index.html",
    "icon.svg",
    "theme.css",
    "page.css",
    "graph.css",
    "detail.css",
    "token.js",
    "main.js",
    "api.js",
    "chart.js",
    "detail.js",
    "dom.js",
    "format.js",
    "graph.js",
    "layout.js",
    "rates.js",
    "sample.js",
    "theme.js",
    "verdict.js"
];

/// The content type and the content of the file at `path`.
pub fn file(path: &str) -> Option<(&'static str, &'static str)> {
    let wanted = if path == "/" { "index.html" } else { path.strip_prefix('/')? };
    let (name, content) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let content_type = match name.rsplit('.').next()? {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some((content_type, content))
}
