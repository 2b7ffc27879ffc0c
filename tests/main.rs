//! End-to-end tests of the real program, linked as one test binary.

mod commands;
mod servers;
mod support;
