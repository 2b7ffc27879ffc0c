//! The interceptors of flumen.
