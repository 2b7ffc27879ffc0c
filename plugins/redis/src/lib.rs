//! The redis source and sink for flumen.
