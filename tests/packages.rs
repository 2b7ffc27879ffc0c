//! The tarball, the .deb with what its systemd unit relies on, and the packed crates.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::time::Duration;

use crate::support::server::run;
use crate::support::{Project, Signal, lacks, numbered, text};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn both_packages_run_the_main_job_outside_the_checkout() {
    if lacks(&["dpkg-shlibdeps"]) {
        return;
    }
    let project = Project::new();
    let mut build = Command::new(format!("{ROOT}/packaging/build"));
    let built = run(build.arg(project.path("")).arg(env!("CARGO_BIN_EXE_flumen")));
    let [tarball, deb] = built.lines().collect::<Vec<_>>()[..] else { panic!("{built}") };
    let shell =
        |script: &str| run(Command::new("sh").args(["-ec", script]).current_dir(project.path("")));

    shell(&format!("mkdir local; tar xf {tarball} -C local --strip-components 1"));
    let summary = shell(
        "cp -r local/share/doc/flumen/conf .
         local/bin/flumen agent -f conf/logs-to-files.conf --state-dir kept --once",
    );
    assert!(summary.contains("110 delivered"), "{summary}");

    shell(&format!("dpkg-deb --extract {deb} root"));
    assert!(project.path("root/usr/share/man/man1/flumen-agent.1.gz").exists());
    let root = project.path("root").display().to_string();
    let moved = |path: &str| {
        let text = fs::read_to_string(format!("{root}{path}")).unwrap();
        let move_down = |text: String, top| text.replace(top, &format!("{root}{top}"));
        ["/usr/bin/", "/var/", "/etc/"].into_iter().fold(text, move_down)
    };
    project.write("root/etc/flumen/agent.yaml", moved("/etc/flumen/agent.yaml"));
    let unit = moved("/usr/lib/systemd/system/flumen.service");
    let setting = |key| unit.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    let script = format!("export {}; exec {}", setting("Environment="), setting("ExecStart="));
    let manager = UnixDatagram::bind(project.path("notify")).unwrap();
    manager.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let news = || {
        let mut message = [0; 100];
        let length = manager.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).trim().to_owned()
    };
    let mut service = Command::new("sh");
    service.args(["-c", &script]).env("NOTIFY_SOCKET", project.path("notify"));
    let agent = project.start_command(service);
    assert_eq!(news(), "READY=1");
    project.write("root/var/log/app/a.log", text(&numbered(0..10)));
    assert_eq!(project.wait_for_lines("root/var/lib/flumen/out", 10), numbered(0..10));
    agent.signal(Signal::HUP);
    agent.wait_for_log("reloaded the config");
    agent.stop();
    assert_eq!(news(), "STOPPING=1");
}

/// Runs a copy of the example plugin, which gets flumen from `source`.
fn run_the_example(project: &Project, source: &str, patches: &str) {
    let example = format!("{ROOT}/examples/plugin");
    _ = fs::remove_dir_all(project.path("plugin"));
    run(Command::new("cp").args(["-r", &example]).arg(project.path("plugin")));
    let manifest = fs::read_to_string(format!("{example}/Cargo.toml"))
        .unwrap()
        .replace(r#"path = "../..""#, source)
        .replace(r#"path = "../../engine""#, source);
    project.write("plugin/Cargo.toml", manifest + patches);
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args("run --quiet -- agent -f agent.yaml --once --state-dir state".split(' '));
    cargo.current_dir(project.path("plugin")).env("CARGO_TARGET_DIR", project.path("target"));
    assert!(run(&mut cargo).contains(" delivered"));
    assert!(!project.lines("plugin/out").is_empty());
}

#[test]
#[ignore = "it builds the agent twice more"]
fn a_plugin_builds_outside_the_repository_from_packed_crates_and_from_git() {
    let project = Project::new();
    let mut package = Command::new(env!("CARGO"));
    package.args("package --quiet --workspace --no-verify --exclude flumen-example-*".split(' '));
    run(package.arg("--target-dir").arg(project.path("")).current_dir(ROOT));
    let (version, mut patches) = (env!("CARGO_PKG_VERSION"), "[patch.crates-io]\n".to_owned());
    for file in fs::read_dir(project.path("package")).unwrap().map(|entry| entry.unwrap().path()) {
        let name = file.file_name().unwrap().to_str().unwrap();
        let Some(name) = name.strip_suffix(&format!("-{version}.crate")) else { continue };
        run(Command::new("tar").arg("xf").arg(&file).current_dir(project.path("")));
        patches += &format!("{name} = {{ path = \"../{name}-{version}\" }}\n");
    }
    run_the_example(&project, &format!("version = \"{version}\""), &patches);
    run_the_example(&project, &format!("git = \"file://{ROOT}\""), "");
}
