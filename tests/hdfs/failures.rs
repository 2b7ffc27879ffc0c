//! Crashes of the agent, and outages of the cluster.

use flumen_engine::testkit::eventually;

use super::{Flow, ONE_FILE};
use crate::support::hadoop::Hadoop;

#[test]
fn a_file_left_in_use_is_cut_back_and_renamed_though_no_event_comes() {
    let Some(hadoop) = Hadoop::shared() else { return };
    let mut flow = Flow::new(hadoop, &[format!("{ONE_FILE}\nhdfs.path = /torn")]);
    flow.feed(100);
    let agent = flow.start();
    flow.wait_for("/torn");
    agent.kill();
    hadoop.ask(&format!("tear {}", hadoop.files("/torn")[0].path));

    let agent = flow.start();
    eventually("the file is renamed", || {
        hadoop.files("/torn").first().is_some_and(|file| !file.path.ends_with(".tmp"))
    });
    flow.wait_for("/torn");
    agent.stop();
    flow.assert_stored("/torn");
}

#[test]
fn each_line_is_stored_once_across_kills() {
    let Some(hadoop) = Hadoop::shared() else { return };
    let sinks = [
        "hdfs.path = /kills/text\nhdfs.rollSize = 1500000",
        "hdfs.path = /kills/gzip\nhdfs.fileType = CompressedStream\nhdfs.codeC = gzip",
        "hdfs.path = /kills/sequence\nhdfs.fileType = SequenceFile\nhdfs.emptyInUseSuffix = true",
    ];
    let mut flow = Flow::new(hadoop, &sinks.map(|sink| format!("{ONE_FILE}\n{sink}")));
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..5 {
        let agent = flow.start();
        flow.feed(10);
        flow.wait_for("/kills/text");
        flow.feed(20_000);
        std::thread::sleep(std::time::Duration::from_millis(random.u64(..400)));
        agent.kill();
    }
    flow.run_once().unwrap();
    ["/kills/text", "/kills/gzip", "/kills/sequence"]
        .iter()
        .for_each(|folder| flow.assert_stored(folder));
}

#[test]
fn a_refused_folder_is_named_and_its_events_wait() {
    let Some(hadoop) = Hadoop::shared() else { return };
    hadoop.ask("protect /closed");
    let mut flow = Flow::new(hadoop, &[format!("{ONE_FILE}\nhdfs.path = /closed/%Y")]);
    flow.feed(10);
    let agent = flow.start();
    agent.wait_for_log("Permission denied: user=agent, access=WRITE, inode=\"/closed\"");
    hadoop.ask("share /closed");
    flow.wait_for("/closed");
    agent.stop();
    flow.assert_stored("/closed");
}

#[test]
fn outages_of_the_namenode_and_the_datanode_pass_unaided() {
    let Some(hadoop) = Hadoop::start("plain", "outages") else { return };
    let mut flow = Flow::new(&hadoop, &[format!("{ONE_FILE}\nhdfs.path = /outages")]);
    flow.feed(10);
    hadoop.ask("stop-namenode 0");
    let agent = flow.start();
    agent.wait_for_log("Connection refused");
    hadoop.ask("start-namenode 0");
    for daemon in ["namenode", "datanode"] {
        flow.feed(10);
        flow.wait_for("/outages");
        let logged = agent.log().len();
        hadoop.ask(&format!("stop-{daemon} 0"));
        flow.feed(15_000);
        eventually("the outage is logged", || agent.log()[logged..].contains("trying again"));
        hadoop.ask(&format!("start-{daemon} 0"));
    }
    flow.wait_for("/outages");
    agent.stop();
    flow.run_once().unwrap();
    flow.assert_stored("/outages");
}

#[test]
fn a_recovery_that_began_before_any_datanode_had_reported_is_asked_for_again() {
    let Some(hadoop) = Hadoop::start("plain", "early") else { return };
    // A call that timed out would be asked again in any case.
    let sink = format!("{ONE_FILE}\nhdfs.path = /early\nhdfs.callTimeout = 10m");
    let mut flow = Flow::new(&hadoop, &[sink]);
    flow.feed(10);
    let agent = flow.start();
    flow.wait_for("/early");
    agent.kill();
    for command in ["stop-datanode 0", "stop-namenode 0", "start-namenode 0"] {
        hadoop.ask(command);
    }
    flow.feed(10);
    let agent = flow.start();
    eventually("a recovery has found no replica", || hadoop.log().contains("No blocks found"));
    hadoop.ask("start-datanode 0");
    flow.wait_for("/early");
    agent.stop();
    flow.assert_stored("/early");
}

#[test]
fn writing_and_recovery_follow_a_failover_and_outlast_a_replica() {
    let Some(hadoop) = Hadoop::start("pair", "pair") else { return };
    let mut flow = Flow::new(&hadoop, &[format!("{ONE_FILE}\nhdfs.path = hdfs://pair/ha")]);
    let agent = flow.start();
    for commands in [&["activate 1"][..], &["stop-namenode 1", "activate 0"]] {
        flow.feed(10);
        flow.wait_for("/ha");
        flow.feed(15_000);
        commands.iter().for_each(|command| _ = hadoop.ask(command));
    }
    flow.wait_for("/ha");
    agent.kill();

    hadoop.ask("start-namenode 1");
    hadoop.ask("activate 1");
    let agent = flow.start();
    flow.feed(10);
    flow.wait_for("/ha");
    hadoop.ask("stop-datanode 0");
    flow.feed(100);
    flow.wait_for("/ha");
    agent.stop();
    flow.assert_stored("/ha");
}

#[test]
fn a_namenode_that_never_answers_is_left_for_the_other() {
    let frozen = [(); 2].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let property = |name: &str, value: String| {
        format!("<property><name>{name}</name><value>{value}</value></property>")
    };
    let mut site = property("dfs.ha.namenodes.pair", "0,1".to_owned());
    for (id, listener) in frozen.iter().enumerate() {
        listener.set_nonblocking(true).unwrap();
        site += &property(
            &format!("dfs.namenode.rpc-address.pair.{id}"),
            listener.local_addr().unwrap().to_string(),
        );
    }
    let project = crate::support::Project::new();
    project.write("conf/hdfs-site.xml", format!("<configuration>{site}</configuration>"));
    let sink =
        "{type: hdfs, channel: c, hdfs: {path: 'hdfs://pair/a', confDir: conf, callTimeout: 200}}";
    project.write("a.yaml", format!("a: {{channels.c.type: memory, sinks.k: {sink}}}"));
    let _agent = project.start("-f a.yaml");
    eventually("the second is tried", || frozen[1].accept().is_ok());
}
