//! The tarball, the .deb and what its systemd unit relies on.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::time::Duration;

use crate::support::server::run;
use crate::support::{Project, Signal, lacks, numbered, text};

#[test]
fn both_packages_run_the_main_job_outside_the_checkout() {
    if lacks(&["dpkg-shlibdeps"]) {
        return;
    }
    let project = Project::new();
    let mut build = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/build"));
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
