use super::*;

#[test]
fn health_names_the_sink_that_is_down_until_a_reload_mends_it() {
    let project = project(&config(&to_nowhere()));
    let (agent, port) = monitored(&project);
    assert_eq!(
        (port.get("/health").status, &port.json("/health")["status"]),
        (200, &"idle".into())
    );
    let mut count = 0;
    eventually("the source waits", || {
        project.append("in/a.log", text(&numbered(count..count + 5)));
        count += 5;
        port.json("/api/status")["components"][0]["state"] == "blocked"
    });

    let problem = port.wait_until_stuck();
    assert_eq!(problem["problem"], "sink store cannot deliver");
    assert!(problem["cause"].as_str().unwrap().contains("refused"), "{problem}");
    assert!(problem["effect"].as_str().unwrap().ends_with("source logs waits."), "{problem}");
    assert_eq!(port.series("stuck", "store"), Some(1.0));
    assert!(port.series("backlog_age_seconds", "queue").unwrap() >= 4.0);
    assert!(port.series("retries_total", "store").unwrap() >= 3.0);
    assert_eq!(port.json("/metrics")["CHANNEL.queue"]["ChannelFillPercentage"], "100.0");
    project.write("in/late.log", "twelve bytes");
    eventually("the new file shows its lag", || {
        let inputs = &port.json("/api/status")["components"][0]["inputs"]["worst"];
        let mut files = inputs.as_array().unwrap().iter();
        files.any(|file| file[0].as_str().unwrap().ends_with("in/late.log") && file[1] == 12)
    });
    let status = project.run("status");
    assert!(!status.succeeded && status.stdout.contains("stuck: sink store cannot"), "{status:?}");
    assert!(!(status.stdout + &port.get("/api/status").body + &agent.log()).contains("hunter2"));
    assert_eq!(agent.log().matches("sink store").count(), 1, "{}", agent.log());

    reload(&project, &agent, &config(TO_FILES));
    port.wait_until_healthy();
    port.wait_for("events_total", "store", count);
    assert_eq!(port.series("backlog_age_seconds", "queue"), Some(0.0));
}

#[test]
fn a_source_that_has_died_is_stuck_and_a_failed_reload_is_only_a_warning() {
    let with_command = |command: &str| {
        let source = "type: taildir, filegroups.all: in/.*, headers.all.app: shop";
        config(TO_FILES).replace(source, &format!("type: exec, command: '{command}'"))
    };
    let project = project(&with_command("false"));
    let (agent, port) = monitored(&project);
    assert_eq!(port.wait_until_stuck()["problem"], "source logs has ended with an error");

    reload(&project, &agent, &with_command("true"));
    port.wait_until_healthy();
    reload(&project, &agent, "a: {sources: [");
    agent.wait_for_log("the old config keeps running");
    let health = port.get("/health");
    assert!(
        health.status == 200 && health.body.contains("the last reload failed"),
        "{}",
        health.body
    );
}

#[test]
fn a_log_that_cannot_be_read_is_stuck_until_its_mode_is_mended() {
    use std::os::unix::fs::PermissionsExt;
    let (project, port) = (project(&config(TO_FILES)), super::Port::free());
    project.write("in/closed", "one\n");
    let set_mode = |mode| {
        std::fs::set_permissions(project.path("in/closed"), PermissionsExt::from_mode(mode))
            .unwrap();
    };
    set_mode(0);
    let mut command = std::process::Command::new("setpriv");
    if rustix::process::geteuid().is_root() {
        command.arg("--bounding-set=-dac_override,-dac_read_search");
    }
    command.arg(env!("CARGO_BIN_EXE_flumen")).current_dir(project.path(""));
    command.args(format!("agent -f a.yaml --state-dir state --monitor {}", port.0).split(' '));
    let _agent = project.start_command(command);
    let cause = port.wait_until_stuck()["cause"].to_string();
    assert!(cause.contains("in/closed: Permission denied"), "{cause}");
    set_mode(0o600);
    port.wait_until_healthy();
    assert_eq!(project.wait_for_lines("out", 1), ["one"]);
}
