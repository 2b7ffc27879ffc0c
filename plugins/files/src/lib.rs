//! Sources that follow files, and sinks that roll them, for flumen.
