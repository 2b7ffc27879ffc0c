//! Avro RPC and Avro files for flumen.
