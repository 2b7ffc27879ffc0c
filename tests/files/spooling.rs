//! spooldir.

use flumen_engine::testkit::eventually;

use super::*;

fn spool(settings: &str) -> String {
    format!("type: spooldir, spoolDir: in, {settings}")
}

/// Puts a finished file in the folder.
fn put(project: &Project, name: &str, seconds_old: u64, content: impl AsRef<[u8]>) {
    project.write("draft", content);
    age(project, "draft", seconds_old);
    fs::create_dir_all(project.path(&format!("in/{name}")).parent().unwrap()).unwrap();
    rename(project, "draft", &format!("in/{name}"));
}

fn names(project: &Project) -> Vec<String> {
    let name = |path: &std::path::PathBuf| {
        path.strip_prefix(project.path("in")).unwrap().display().to_string()
    };
    sorted(project.files("in").iter().map(name).collect())
}

#[test]
fn files_are_read_oldest_first_and_renamed() {
    let settings =
        r"basenameHeader: true, ignorePattern: '.*\.tmp', recursiveDirectorySearch: true";
    let project = project_with_sink(&spool(settings), "sink.serializer: header_and_text");
    put(&project, "b.txt", 30, "crlf\r\nunended");
    put(&project, "sub/a.gz", 20, gzip("packed\n"));
    put(&project, "a.txt", 10, "last\n");
    put(&project, "empty", 10, "");
    put(&project, "upload.tmp", 10, "ignored\n");
    put(&project, ".hidden", 10, "ignored\n");
    project.succeed(ONCE);
    project.succeed(ONCE);
    assert_eq!(
        project.lines("out"),
        [
            "{basename=b.txt} crlf",
            "{basename=b.txt} unended",
            "{basename=a.gz} packed",
            "{basename=a.txt} last"
        ]
    );
    assert_eq!(
        names(&project),
        [
            "a.txt.COMPLETED",
            "b.txt.COMPLETED",
            "empty.COMPLETED",
            "sub/a.gz.COMPLETED",
            "upload.tmp"
        ]
    );
}

#[test]
fn a_bad_file_and_a_reused_name_halt_nothing() {
    let project = project(&spool(""));
    put(&project, "cut.gz", 30, &gzip("never whole")[..15]);
    put(&project, "a.txt", 20, b"caf\xe9\n");
    let agent = project.start(RUN);
    eventually("the first is done", || !project.path("in/a.txt").exists());
    put(&project, "a.txt", 10, "second\n");
    eventually("the second is done", || !project.path("in/a.txt").exists());
    assert!(agent.stop().contains("cut.gz: it is cut off or damaged"));
    assert_eq!(project.lines("out"), ["caf\u{fffd}", "second"]);
    assert_eq!(names(&project), ["a.txt.1.COMPLETED", "a.txt.COMPLETED", "cut.gz"]);
}

#[test]
fn a_file_is_not_done_before_its_events_are_safe_nor_while_it_is_written() {
    let project = Project::new();
    configure(&project, &spool("deletePolicy: immediate"), None);
    put(&project, "a.txt", 30, "held in memory\n");
    put(&project, "empty", 10, "");
    let agent = project.start(RUN);
    eventually("the empty file is done", || !project.path("in/empty").exists());
    agent.kill();
    assert_eq!(names(&project), ["a.txt"]);

    configure(&project, &spool("deletePolicy: immediate"), Some(""));
    let mut writer = File::create(project.path("in/slow.txt")).unwrap();
    writer.write_all(b"early\n").unwrap();
    age(&project, "in/slow.txt", 10);
    project.succeed(ONCE);
    assert_eq!(names(&project), ["slow.txt"]);
    writer.write_all(b"late").unwrap();
    drop(writer);
    project.succeed(ONCE);
    assert_eq!(project.lines("out"), ["held in memory", "early", "late"]);
    assert!(names(&project).is_empty());
}

#[test]
fn markers_leave_files_in_place_and_flumes_are_honoured() {
    let project = project(&spool("trackingPolicy: tracker_dir"));
    put(&project, "flumes.txt", 30, "done by Flume\n");
    project.write("in/.flumespool/flumes.txt.COMPLETED", "");
    put(&project, "a.txt", 20, "first\n");
    project.succeed(ONCE);
    project.succeed(ONCE);
    put(&project, "a.txt", 40, "another file of that name\n");
    project.succeed(ONCE);
    assert_eq!(project.lines("out"), ["first", "another file of that name"]);
    assert_eq!(names(&project), ["a.txt", "flumes.txt"]);
    assert!(project.path("in/.flumespool/a.txt.COMPLETED").exists());
}

#[test]
fn a_blob_is_a_whole_file_as_it_is() {
    let project = project_with_sink(
        &spool("deserializer: BLOB"),
        "sink.rollCount: 1, sink.serializer.appendNewline: false",
    );
    let blob = gzip((0..400_000).map(|_| fastrand::u8(..)).collect::<Vec<_>>());
    put(&project, "a.gz", 10, &blob);
    project.succeed(ONCE);
    assert!(project.files("out").iter().map(|file| fs::read(file).unwrap()).eq([blob]));
}
