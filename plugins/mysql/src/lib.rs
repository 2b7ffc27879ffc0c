//! MySQL and MariaDB change capture for flumen.
//!
//! A feed gets the log, from a folder or a server. The decoder follows its transactions and
//! schemas, and has each row written in one of the formats. The source sends the batches, and moves
//! its pointer over those that are safe.

mod binlog;
mod command;
mod decoder;
mod feed;
mod format;
mod gtid;
mod mirror;
mod pointer;
mod replica;
mod schema;
mod snapshot;
mod source;
mod tables;

/// MySQL's statements, for the sink that applies them.
#[doc(hidden)]
pub mod ddl {
    pub use crate::schema::statement::{Ddl, Sql, Statement};
    pub use crate::schema::tokens::{Lexer, Token, Tokens};
}
