//! Runs of the configs in `conf/` and in the docs that need no server.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::Project;

pub fn files_in(folder: &str) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
    entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file())
}

pub fn copy_of_conf() -> Project {
    let project = Project::new();
    for folder in ["conf", "conf/logs"] {
        for path in files_in(folder) {
            project.write(
                &format!("{folder}/{}", path.file_name().unwrap().display()),
                fs::read(&path).unwrap(),
            );
        }
    }
    project
}

#[test]
fn the_readmes_first_command_copies_the_sample_logs() {
    let readme = include_str!("../README.md");
    let command =
        readme.lines().find_map(|line| line.strip_prefix("cargo run ")?.split_once(" -- "));
    let project = copy_of_conf();
    project.succeed(command.unwrap().1.split(" && ").next().unwrap());
    let (mut written, mut samples) = (project.lines("out"), project.lines("conf/logs"));
    written.sort();
    samples.sort();
    assert_eq!(written, samples);
}

#[test]
fn the_archive_sample_files_each_log_by_its_header() {
    let project = copy_of_conf();
    let summary = project.succeed("agent -f conf/archive.yaml --once");
    assert!(summary.contains("87 delivered, 13 filtered out"), "{summary}");
    assert_eq!([project.files("out/shop").len(), project.files("out/web").len()], [1, 1]);
}

#[test]
fn the_two_formats_on_the_configuration_page_are_the_same_agent() {
    let page = include_str!("../docs/configuration.md");
    let project = Project::new();
    let checked = ["properties", "yaml"].map(|format| {
        let block =
            page.split(&format!("```{format}\n")).nth(1).unwrap().split("```").next().unwrap();
        project.write(&format!("agent.{format}"), block);
        project.succeed(&format!("check --strict -f agent.{format}"))
    });
    assert!(
        checked
            .iter()
            .all(|report| report.contains("r1 -> c1 -> k1") && report.contains("exactly once")),
        "{checked:?}"
    );
}
