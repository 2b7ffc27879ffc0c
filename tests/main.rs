//! End-to-end tests of the real program, linked as one test binary.

mod avro;
mod commands;
mod config;
mod exec;
mod files;
mod flows;
#[cfg(feature = "hdfs")]
mod hdfs;
mod flume_import;
mod java_patterns;
#[cfg(feature = "kafka")]
mod kafka;
mod net;
mod operating;
mod samples;
mod servers;
mod support;
