//! End-to-end tests of the real program, linked as one test binary.

mod application_logs;
mod avro;
#[cfg(feature = "mysql")]
mod binlog;
mod commands;
mod config;
#[cfg(all(
    feature = "elasticsearch",
    feature = "hdfs",
    feature = "kafka",
    feature = "mysql",
    feature = "rabbitmq",
    feature = "redis",
    feature = "sql"
))]
mod connectors;
#[cfg(all(feature = "hdfs", feature = "kafka"))]
mod corpus;
#[cfg(all(feature = "elasticsearch", feature = "hdfs", feature = "kafka", feature = "mysql"))]
#[cfg(all(feature = "rabbitmq", feature = "redis", feature = "sql"))]
mod documented;
#[cfg(feature = "elasticsearch")]
mod elasticsearch;
#[cfg(all(feature = "elasticsearch", feature = "rabbitmq"))]
mod error_reports;
mod exec;
mod files;
mod flows;
mod flume_import;
#[cfg(feature = "hdfs")]
mod hdfs;
mod java_patterns;
#[cfg(feature = "kafka")]
mod kafka;
mod monitor;
mod net;
mod operating;
mod packages;
#[cfg(feature = "rabbitmq")]
mod rabbitmq;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "mysql")]
mod replica;
mod samples;
mod servers;
#[cfg(feature = "sql")]
mod sql;
mod support;
mod tools;
