//! The sql sink for flumen: SQLite, MySQL, MariaDB and PostgreSQL.
//!
//! A job turns events into statements. It runs them in a session, whose transactions also carry
//! the marks, on a database that hides how the three dialects differ.

mod database;
mod mapping;
mod search;
mod session;
mod sink;
mod sync;
mod value;
mod writer;
