//! Small sources and sinks, selectors, sink processors and serializers for flumen.

mod null;
mod replicating;
mod seq;
mod text;
