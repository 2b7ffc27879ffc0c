//! The command line.

use crate::support::Project;

#[test]
fn once_delivers_what_there_is_and_sums_it_up() {
    let project = Project::new();
    for channel in ["memory", "file"] {
        project.write("a.yaml", format!("a1: {{sources.r1: {{type: seq, totalEvents: 50000, channels: c1}}, channels.c1.type: {channel}, sinks.k1: {{type: null, channel: c1}}}}"));
        let summary = project.succeed("agent -f a.yaml --once");
        assert!(
            summary.starts_with("Read 50,000 events") && summary.contains("50,000 delivered"),
            "{summary}"
        );
    }
}
