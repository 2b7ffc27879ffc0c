//! The interceptors of flumen: Flume's own, and those that its users write Java classes for.

mod access_log;
mod advice;
mod classify;
mod event_time;
mod failure;
mod header_filter;
mod host;
mod json;
mod level_range;
mod regex_extractor;
mod regex_filter;
mod remove_header;
mod search_replace;
mod stamps;
#[cfg(test)]
mod tests;
