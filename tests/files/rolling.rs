//! file_roll on a real disk and the real clock.

use flumen_engine::testkit::eventually;

use super::*;
use crate::support::{numbered, text};

#[test]
fn a_file_is_closed_on_time_though_no_event_comes() {
    let sink = "sink.pathManager: ALIGNED, sink.pathManager.period: 2s, sink.inUseSuffix: .tmp";
    let project = project_with_sink(&tail(".*log"), sink);
    project.write("in/app.log", "only\n");
    let _agent = project.start(RUN);
    eventually("the file is closed", || {
        project.files("out").iter().any(|file| file.extension().is_none())
    });
    let name = project.files("out")[0].file_name().unwrap().to_str().unwrap().to_owned();
    let stamp: u64 = name.strip_suffix("-1").unwrap().parse().unwrap();
    assert!(stamp.is_multiple_of(2) && project.lines("out") == ["only"], "{name}");
}

#[test]
fn far_more_folders_than_descriptors_each_get_their_events() {
    const FOLDERS: usize = 5000;
    let extract =
        r"{type: regex_extractor, regex: '(\d+)', serializers: s, serializers.s.name: key}";
    let source = format!("{}, interceptors.i: {extract}", tail(".*log"));
    let project = project_with_sink(&source, "sink.rollInterval: 0");
    let config = fs::read_to_string(project.path("agent.yaml")).unwrap();
    project.write("agent.yaml", config.replace("directory: out", "directory: 'out/%{key}'"));
    let agent = start_with_few_descriptors(&project);
    for round in 1..=2 {
        project.append("in/app.log", text(&numbered(0..FOLDERS)));
        project.wait_for_lines("out", round * FOLDERS);
    }
    assert!(!agent.stop().contains("WARN"));
    assert_eq!(project.files("out").len(), FOLDERS);
    assert!(
        project.lines("out").iter().eq(numbered(0..FOLDERS).iter().flat_map(|line| [line, line]))
    );
}

#[test]
fn settings_that_would_do_harm_are_refused() {
    let looping = project_with_sink(
        "type: taildir, filegroups.f: out/.*log",
        "sink.pathManager.extension: log",
    );
    assert!(looping.fail("check -f agent.yaml").contains("source r1 would read its files"));
    let hasty = project_with_sink(&tail(".*"), "sink.retention.maxAge: 7");
    assert!(hasty.fail("check -f agent.yaml").contains("it needs a unit"));
    let unquoted = project_with_sink(&tail(".*"), "sink.inUseSuffix: .%{host}");
    assert!(unquoted.fail("check -f agent.yaml").contains("in single quotes"));
}
