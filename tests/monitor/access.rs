use std::os::unix::fs::PermissionsExt;

use super::*;

const SETTINGS: &str = "GET /api/settings?component=sink:store";
const TAP: &str = "GET /api/tap?component=sink:store";

#[test]
fn secrets_in_settings_are_masked() {
    let sink = "type: http, endpoint: 'http://127.0.0.1:${sys:port}/in?api_key=hunter2', \
        username: me, password: hunter2, headers.X-Odd: hunter2, pw: hunter2";
    let (project, port) = (project(&config(sink)), Port::free());
    let _agent = project.start(&format!("-f a.yaml -Dport={} --monitor {}", free_port(), port.0));
    assert_eq!(
        port.json("/api/settings?component=sink:store"),
        serde_json::json!([
            ["channel", "queue"],
            ["type", "http"],
            ["endpoint", "http://127.0.0.1:${sys:port}/in?api_key=********"],
            ["username", "me"],
            ["password", "********"],
            ["headers.X-Odd", "********"],
            ["pw", "********"],
        ])
    );
}

#[test]
fn other_websites_get_nothing_from_loopback() {
    let project = project(&config(TO_FILES));
    let (_agent, port) = monitored(&project);
    for target in [SETTINGS, TAP, "GET /api/status", "GET /health", "GET /metrics"] {
        assert_eq!(port.send(target, "Host: rebound.test\r\n", "").status, 403, "{target}");
    }
    for site in ["cross-site", "same-site"] {
        assert_eq!(port.send(TAP, &format!("Sec-Fetch-Site: {site}\r\n"), "").status, 403);
    }
    let Answer { status, head, .. } = port.send(SETTINGS, "Origin: http://site.test\r\n", "");
    assert!(status == 200 && !head.contains("access-control"), "{head}");
    assert_eq!(port.send("OPTIONS /api/tap", "", "").status, 405);
    assert!(port.get("/").head.contains("frame-ancestors 'none'"));
    assert_eq!(port.get("/../Cargo.toml").status, 404);
}

#[test]
fn off_loopback_all_that_may_quote_events_needs_the_token() {
    let (source, port) = (Port::free(), Port::free());
    let project = project(&format!(
        "a: {{sources: {{posts: {{type: http, bind: 127.0.0.1, port: {}, channels: [queue]}}}},
          channels: {{queue: {{type: memory}}}}, sinks: {{store: {{channel: queue, {TO_FILES}}}}}}}",
        source.0
    ));
    let start =
        || project.start(&format!("-f a.yaml --state-dir kept --monitor 0.0.0.0:{}", port.0));
    let agent = start();
    let file = project.path("kept/monitor.token");
    let token = std::fs::read_to_string(&file).unwrap().trim().to_owned();
    let bearer = format!("Authorization: Bearer {token}\r\n");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    for path in ["/", "/metrics", "/metrics/prometheus", "/health", "/api/status"] {
        assert_eq!(port.send(&format!("GET {path}"), "Host: agent.test\r\n", "").status, 200);
    }
    for (target, headers) in [(SETTINGS, ""), (TAP, ""), (TAP, "Authorization: Bearer no\r\n")] {
        assert_eq!(port.send(target, headers, "").status, 401);
    }
    assert_eq!(source.send("POST /", "", "not JSON").status, 400);
    for target in ["GET /api/status", "GET /health"] {
        assert!(port.send(target, &bearer, "").body.contains("was answered 400"));
        assert!(!port.send(target, "", "").body.contains("was answered 400"));
    }
    let errors = project.fail(&format!("tap store --monitor {}", port.0));
    assert!(errors.contains("needs its token in FLUMEN_MONITOR_TOKEN"), "{errors}");

    let log = agent.stop();
    assert!(log.contains("kept/monitor.token") && !log.contains(&token), "{log}");
    let _agent = start();
    assert_eq!(port.send(SETTINGS, &bearer, "").status, 200);
}
