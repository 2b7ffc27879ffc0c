//! The sql sink for flumen: SQLite, MySQL, MariaDB and PostgreSQL.
