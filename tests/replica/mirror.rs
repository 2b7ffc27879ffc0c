//! The two sample configs of the remote mirror, as they are.

use std::fs;

use flumen_engine::testkit::eventually;

use super::{Follower, insert, logs, on_each_server};
use crate::support::{Project, free_port};

#[test]
fn the_mirror_is_identical_and_read_once_whichever_side_is_killed() {
    on_each_server(|server| {
        let (project, port) = (Project::new(), free_port().to_string());
        project.write("binlog-mirror.yaml", include_str!("../../conf/binlog-mirror.yaml"));
        let start = |side: usize| {
            let name = ["sender", "mirror"][side];
            let mut command = project.command(&format!("agent -f binlog-mirror.yaml -n {name}"));
            command.env("BINLOGS", server.data()).env("MIRROR_PORT", &port);
            project.start_command(command)
        };
        let mut agents = [1, 0].map(|side| (side, Some(start(side))));
        server.query("CREATE TABLE shop.padding (id INT, body LONGBLOB)");
        let mut rng = fastrand::Rng::with_seed(7);
        for round in 0..8 {
            insert(server, [2 * round]);
            server.query(&format!(
                "INSERT INTO shop.padding VALUES ({}, REPEAT('x', 600000))",
                2 * round + 1
            ));
            if round % 3 == 1 {
                server.query("FLUSH LOGS");
            }
            std::thread::sleep(std::time::Duration::from_millis(rng.u64(..120)));
            let (side, agent) = &mut agents[round as usize % 2];
            agent.take().unwrap().kill();
            *agent = Some(start(*side));
        }
        let copy = |name: &str| fs::read(project.path("mirror").join(name)).ok();
        eventually("each copy equals its log", || {
            logs(server)
                .iter()
                .all(|(name, _)| copy(name) == fs::read(server.data().join(name)).ok())
        });
        let in_use: Vec<_> = logs(server).iter().map(|(name, _)| copy(name).unwrap()[21]).collect();
        assert_eq!(in_use, [0, 0, 0, 1]);
        assert_eq!(project.files("mirror").len(), in_use.len());
        let reader = Follower(project);
        reader.wait_for_id(15);
        agents.into_iter().for_each(|(_, agent)| drop(agent.unwrap().stop()));
        assert_eq!(reader.ids(), Vec::from_iter(0..16));
    });
}
