//! The rabbitmq source and sink for flumen.
