//! The hdfs sink for flumen. It speaks Hadoop's protocols itself, and needs no JVM.

mod cluster;
mod codecs;
mod hadoop_conf;
mod location;
mod namenode;
mod sequence_file;
mod settings;
mod sink;
mod storage;
mod stream;
