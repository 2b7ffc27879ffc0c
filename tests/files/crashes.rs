//! `kill -9` of the real program at random moments.

use std::io::Read;

use super::*;
use crate::support::{numbered, text};

const KILLS: usize = 25;
const LINES_PER_LIFE: usize = 4000;

/// One source goes through both channels: plainly into `plain`, and compressed into `packed`.
fn survives_kills(source: &str, mut supply: impl FnMut(&Project, usize, String)) {
    let project = Project::new();
    fs::create_dir(project.path("in")).unwrap();
    project.write(
        "agent.yaml",
        format!(
            "a1:
              sources.r1: {{channels: [fast, durable], {source}, interceptors.i: {{type: regex_filter, regex: '7$', excludeEvents: true}}}}
              channels: {{fast.type: memory, durable.type: file}}
              sinks.k1: {{type: file_roll, channel: fast, sink.directory: plain, sink.rollSize: 50kB}}
              sinks.k2: {{type: file_roll, channel: durable, sink.directory: packed, sink.compression: gzip}}"
        ),
    );
    let mut random = fastrand::Rng::with_seed(7);
    for life in 0..KILLS {
        supply(&project, life, text(&numbered(life * LINES_PER_LIFE..(life + 1) * LINES_PER_LIFE)));
        let agent = project.start(RUN);
        std::thread::sleep(Duration::from_millis(
            random.u64(..if life % 5 == 4 { 400 } else { 40 }),
        ));
        agent.kill();
    }
    project.succeed(ONCE);
    let mut expected = numbered(0..KILLS * LINES_PER_LIFE);
    expected.retain(|line| !line.ends_with('7'));
    let mut unpacked = String::new();
    for file in project.files("packed") {
        flate2::read::MultiGzDecoder::new(File::open(file).unwrap())
            .read_to_string(&mut unpacked)
            .unwrap();
    }
    for lines in [project.lines("plain"), unpacked.lines().map(str::to_owned).collect()] {
        assert!(lines == expected, "{} lines for {}", lines.len(), expected.len());
    }
}

#[test]
fn a_rotating_log_arrives_once_and_in_order() {
    survives_kills(&tail(".*log"), |project, life, lines| {
        project.append("in/app.log", lines);
        if life % 3 == 2 {
            rename(project, "in/app.log", &format!("in/app.{life}.log"));
        }
    });
}

#[test]
fn spooled_files_arrive_once_and_in_order() {
    survives_kills("type: spooldir, spoolDir: in", |project, life, lines| {
        project.write(&format!("in/{life}"), lines.trim_end());
        age(project, &format!("in/{life}"), 1000 - life as u64);
    });
}
