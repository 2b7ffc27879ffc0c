//! The interceptors of flumen.

mod regex_filter;
