//! End-to-end tests of the real program, linked as one test binary.

mod commands;
mod net;
mod servers;
mod support;
