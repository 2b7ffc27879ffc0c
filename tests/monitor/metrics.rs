use flumen_engine::testkit::shared_file;

use super::*;

#[test]
fn metrics_are_flume_s_key_for_key() {
    let Some(config) = shared_file("flume/golden/metrics/agent.conf") else { return };
    let golden = shared_file("flume/golden/metrics/metrics.json").unwrap();
    let (project, source, port) = (Project::new(), Port::free(), Port::free());
    project.write("a.conf", config.replace("41300", &source.0.to_string()));
    let flags = format!("-Dflume.monitoring.type=http -Dflume.monitoring.port={}", port.0);
    let _agent = project.start(&format!("-f a.conf {flags}"));
    assert_eq!(source.send("POST /", "", r#"[{"body": "a"}, {"body": "b"}]"#).status, 200);
    assert_eq!(source.send("POST /", "", "not JSON").status, 400);
    port.wait_for("events_total", "k1", 2);
    port.wait_for("backlog_events", "c1", 0);

    let [mut ours, mut flumes] = [port.json("/metrics"), serde_json::from_str(&golden).unwrap()];
    // Flume counts the takes that find nothing, and its file sink counts no batches.
    for (component, key) in [
        ("SOURCE.r1", "StartTime"),
        ("CHANNEL.c1", "StartTime"),
        ("SINK.k1", "StartTime"),
        ("SOURCE.r1", "OpenConnectionCount"),
        ("CHANNEL.c1", "EventTakeAttemptCount"),
        ("SINK.k1", "BatchUnderflowCount"),
    ] {
        for metrics in [&mut ours, &mut flumes] {
            metrics[component][key].take().as_str().unwrap().parse::<u64>().unwrap();
        }
    }
    assert_eq!(ours, flumes);
}

#[test]
fn series_count_every_event_and_go_on_across_a_reload() {
    let project = project(&config(TO_FILES));
    project.write("in/a.log", text(&numbered(0..10)));
    let (agent, port) = monitored(&project);
    for component in ["logs", "queue", "store"] {
        port.wait_for("events_total", component, 10);
        port.wait_for("bytes_total", component, 60);
    }
    port.wait_for("delivery_seconds_count", "store", 10);
    port.wait_for("open_files", "logs", 1);
    port.wait_for("deleted_bytes", "logs", 0);
    let scrape = port.get("/metrics/prometheus").body;
    assert!(scrape.contains(r#"le="+Inf""#) && scrape.ends_with("# EOF\n"), "{scrape}");

    reload(&project, &agent, &config(TO_FILES).replace("store:", r#"'"new"':"#));
    agent.wait_for_log("reloaded");
    project.append("in/a.log", text(&numbered(10..15)));
    port.wait_for("events_total", "logs", 15);
    port.wait_for("events_total", r#"\"new\""#, 5);
    assert_eq!(port.series("events_total", "store"), None);
}

#[test]
fn a_port_that_is_taken_stops_the_start_before_any_event_moves() {
    let project = project(&config(TO_FILES));
    project.write("in/a.log", "line\n");
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for address in [taken.local_addr().unwrap().to_string(), "99999".to_owned()] {
        let errors = project.fail(&format!("agent -f a.yaml --monitor {address}"));
        assert!(errors.contains(&format!("monitoring port at `{address}`")), "{errors}");
    }
    assert!(project.lines("out").is_empty());
}
