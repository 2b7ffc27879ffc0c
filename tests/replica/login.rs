//! Accounts, and TLS.

use super::{Follower, insert, on_each_server};
use crate::support::Project;
use crate::support::mysql::MySql;

/// Makes an account with the privileges that the manual names.
fn add_account(server: &MySql, demands: &str) -> String {
    server.query(&format!(
        "SET sql_log_bin = 0; DROP USER IF EXISTS reader@'127.0.0.1';
         CREATE USER reader@'127.0.0.1' IDENTIFIED BY 'p#ss/w@rd' {demands};
         GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO reader@'127.0.0.1';
         GRANT SELECT, LOCK TABLES ON shop.* TO reader@'127.0.0.1'"
    ));
    format!("url: 'mysql://reader@127.0.0.1:{}'", server.port)
}

#[test]
fn the_documented_privileges_suffice_and_a_wrong_password_is_not_shown() {
    on_each_server(|server| {
        let (url, follower) = (add_account(server, ""), Follower(Project::new()));
        insert(server, [1]);
        follower.configure(&format!("{url}, password: mistaken"));
        let errors = follower.fail();
        assert!(errors.contains("Access denied") && !errors.contains("mistaken"), "{errors}");
        follower.configure(&format!("{url}, password: 'p#ss/w@rd', snapshot: true, gtid: true"));
        follower.catch_up();
        insert(server, [2]);
        follower.catch_up();
        assert_eq!(follower.ids(), [1, 2]);
    });
}

#[test]
fn tls_is_used_with_a_server_that_is_trusted() {
    on_each_server(|server| {
        let url = format!("{}, password: 'p#ss/w@rd'", add_account(server, "REQUIRE SSL"));
        insert(server, [1]);
        let follower = Follower(Project::new());
        for (settings, cause) in
            [("ssl: false", "Access denied"), ("ssl: true", "the TLS handshake failed")]
        {
            follower.configure(&format!("{url}, {settings}"));
            let errors = follower.fail();
            assert!(errors.contains(cause), "{errors}");
        }
        let certificate =
            server.data().join(server.query("FLUSH PRIVILEGES; SELECT @@ssl_cert").concat());
        follower.configure(&format!("{url}, ssl: true, truststore: '{}'", certificate.display()));
        follower.catch_up();
        assert_eq!(follower.ids(), [1]);
    });
}
