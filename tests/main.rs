//! End-to-end tests of the real program, linked as one test binary.

mod commands;
mod exec;
mod files;
mod flows;
mod java_patterns;
mod net;
mod operating;
mod servers;
mod support;
