//! A cluster that demands Kerberos, and encrypts both calls and data.

use super::{Flow, ONE_FILE};
use crate::support::hadoop::Hadoop;

#[test]
fn a_keytab_logs_in_to_write_to_recover_and_to_act_for_another() {
    let Some(hadoop) = Hadoop::start("kerberos", "kerberos") else { return };
    let sink = |name: &str, keytab: &str, more: &str| {
        format!(
            "{ONE_FILE}\nhdfs.path = /{name}\nhdfs.kerberosPrincipal = agent@EXAMPLE.COM
             hdfs.kerberosKeytab = {}\n{more}",
            hadoop.folder.join(keytab).display()
        )
    };
    let sinks = [
        sink("agent", "agent.keytab", ""),
        sink("alice", "agent.keytab", "hdfs.proxyUser = alice"),
    ];
    let mut flow = Flow::new(&hadoop, &sinks);
    flow.feed(2000);
    let agent = flow.start();
    ["/agent", "/alice"].iter().for_each(|folder| flow.wait_for(folder));
    agent.kill();
    hadoop.ask(&format!("tear {}", hadoop.files("/alice")[0].path));
    flow.feed(10);
    flow.run_once().unwrap();
    for user in ["agent", "alice"] {
        flow.assert_stored(&format!("/{user}"));
        assert!(hadoop.files(&format!("/{user}")).iter().all(|file| file.owner == user));
    }

    let by_host = sink("edge", "host.keytab", "hdfs.kerberosPrincipal = edge/_HOST@EXAMPLE.COM");
    let mut flow = Flow::new(&hadoop, &[by_host]);
    flow.feed(1);
    flow.run_once().unwrap();
    assert_eq!(hadoop.files("/edge")[0].owner, "edge");

    // The first run leaves a ticket in the cache, as `kinit` would, and the second has only that.
    let mut flow = Flow::new(&hadoop, &[format!("{ONE_FILE}\nhdfs.path = /cached")]);
    flow.feed(1);
    let mut first = hadoop.client(&flow.project, "agent -f a.conf --once");
    assert!(
        first
            .env("KRB5_CLIENT_KTNAME", hadoop.folder.join("agent.keytab"))
            .status()
            .unwrap()
            .success()
    );
    flow.feed(1);
    flow.run_once().unwrap();
    flow.assert_stored("/cached");

    for (settings, expected) in [
        (sink("refused", "agent.keytab", "hdfs.proxyUser = bob"), "not allowed to impersonate bob"),
        (sink("refused", "hdfs.keytab", ""), "Kerberos: "),
        (format!("{ONE_FILE}\nhdfs.path = /refused"), "Kerberos: "),
    ] {
        let mut flow = Flow::new(&hadoop, &[settings]);
        flow.feed(1);
        let log = flow.run_once().unwrap_err();
        assert!(log.contains(expected), "{log}");
    }
    assert!(hadoop.files("/refused").is_empty());
}
