//! Small sources and sinks, selectors, sink processors and serializers for flumen.

mod exec;
mod header_and_text;
mod json_lines;
mod load_balancing;
mod logger;
mod members;
mod multiplexing;
mod null;
mod prefixed;
mod processors;
mod replicating;
mod seq;
mod stress;
mod text;
mod unavailable;
