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
