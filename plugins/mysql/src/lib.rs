//! MySQL and MariaDB change capture for flumen.
