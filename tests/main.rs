//! End-to-end tests of the real program, linked as one test binary.

mod avro;
mod commands;
mod config;
#[cfg(all(feature = "hdfs", feature = "kafka"))]
mod corpus;
mod exec;
mod files;
mod flows;
mod flume_import;
#[cfg(feature = "hdfs")]
mod hdfs;
mod java_patterns;
#[cfg(feature = "kafka")]
mod kafka;
mod net;
mod operating;
mod samples;
mod servers;
mod support;
