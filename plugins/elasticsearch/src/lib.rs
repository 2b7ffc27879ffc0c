//! The elasticsearch sink for flumen, for OpenSearch too.
