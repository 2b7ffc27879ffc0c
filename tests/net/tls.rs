//! TLS against curl and openssl, with stores that openssl makes.

use std::process::{Command, Output};

use super::client::Client;
use super::{MEMORY, Server, TO_FILES, problems, run};
use crate::support::{Project, lacks, numbered};

const CLIENTS: &[&str] = &["curl", "openssl"];
const HTTPS: &str = "type: http, port: PORT, ssl: true";
const PEM: &str = "keystore: server.pem, keystore-key: server.key";

fn tool(project: &Project, command: &str) -> Output {
    let mut words = command.split_whitespace();
    run(Command::new(words.next().unwrap()).args(words).current_dir(project.path("")))
}

/// A folder with `ca`, the `server` and `client` that it signed, and `own`, which signed itself.
pub fn with_stores() -> Project {
    let project = Project::new();
    let new = |name: &str, more: &str| {
        format!(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
             -keyout {name}.key -out {name}.pem {more}"
        )
    };
    let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
    let export = "openssl pkcs12 -export -passout pass:sesame";
    for command in [
        new("ca", ""),
        new("own", ""),
        new("server", &format!("{signed} -addext subjectAltName=IP:127.0.0.1")),
        new("client", signed),
        format!("{export} -in server.pem -inkey server.key -certfile ca.pem -out server.p12"),
        format!("{export} -in client.pem -inkey client.key -out client.p12"),
        format!("{export} -in ca.pem -nokeys -out ca.p12"),
    ] {
        assert!(tool(&project, &command).status.success(), "{command}");
    }
    project
}

fn serve(source: &str) -> Server {
    Server::start_in(with_stores(), source, &[MEMORY, TO_FILES])
}

fn curl(server: &Server, body: &str, arguments: &str) -> bool {
    let url = format!("https://127.0.0.1:{}/", server.port);
    let command =
        format!("curl -sSfg --noproxy * --cacert ca.pem -d [{{body:{body}}}] {arguments} {url}");
    tool(&server.project, &command).status.success()
}

#[test]
fn a_listener_takes_pem_and_pkcs12_and_refuses_plain_text() {
    if lacks(CLIENTS) {
        return;
    }
    for store in [PEM, "keystore: server.p12, keystore-password: sesame, keystore-type: JKS"] {
        let server = serve(&format!("{HTTPS}, {store}"));
        let plain = format!("curl -sSfg --noproxy * -d [{{}}] http://127.0.0.1:{}/", server.port);
        assert!(!tool(&server.project, &plain).status.success());
        server.process.wait_for_log("the TLS handshake failed");
        assert!(curl(&server, "new", "") && curl(&server, "old", "--tls-max 1.2"));
        assert_eq!(server.lines(2), ["new", "old"]);
    }
}

#[test]
fn a_version_can_be_excluded() {
    if lacks(CLIENTS) {
        return;
    }
    let server = serve(&format!("{HTTPS}, {PEM}, exclude-protocols: SSLv3 TLSv1.2"));
    assert!(!curl(&server, "old", "--tls-max 1.2") && curl(&server, "new", ""));
}

#[test]
fn only_senders_that_the_trust_store_vouches_for_get_in() {
    if lacks(CLIENTS) {
        return;
    }
    for (trust, good, bad) in [
        ("ca.pem", "client", "own"),
        ("ca.p12, truststore-password: sesame", "client", "own"),
        ("own.pem", "own", "client"),
    ] {
        let server =
            serve(&format!("{HTTPS}, {PEM}, require-client-cert: true, truststore: {trust}"));
        let showing =
            |name: &str| curl(&server, name, &format!("--cert {name}.pem --key {name}.key"));
        assert!(!curl(&server, "nobody", "") && !showing(bad) && showing(good), "{trust}");
        assert_eq!(server.stop().lines("out"), [good]);
    }
}

#[test]
fn openssl_sends_lines_and_syslog() {
    if lacks(CLIENTS) {
        return;
    }
    for (kind, expected) in [("netcat", "<14>1 - web hello"), ("syslogtcp", "hello")] {
        let server = serve(&format!("type: {kind}, port: PORT, ssl: true, {PEM}"));
        server.project.write("input", "<14>1 - web hello\n");
        let mut openssl = Command::new("openssl");
        openssl.args(["s_client", "-CAfile", "ca.pem", "-verify_return_error", "-connect"]);
        openssl.arg(format!("127.0.0.1:{}", server.port)).current_dir(server.project.path(""));
        run(openssl.stdin(std::fs::File::open(server.project.path("input")).unwrap()));
        assert_eq!(server.lines(1), [expected]);
    }
}

#[test]
fn the_sink_verifies_the_server_and_shows_its_own_certificate() {
    if lacks(CLIENTS) {
        return;
    }
    let server = serve(&format!("{HTTPS}, {PEM}, require-client-cert: true, truststore: ca.pem"));
    let folder = server.project.path("").display().to_string();
    let send = |host: &str, trust: &str, number: usize| {
        let sink = format!(
            "sinks.k1: {{type: http, channel: c1, format: json, endpoint: 'https://{host}:{}', \
             keystore: {folder}client.p12, keystore-password: sesame, {}}}",
            server.port,
            trust.replace("./", &folder)
        );
        let agent = Server::start_in(Project::new(), "type: http, port: PORT", &[MEMORY, &sink]);
        assert_eq!(Client::of(&agent).post(&numbered(number..number + 1)), 200);
        agent
    };
    send("127.0.0.1", "", 7).process.wait_for_log("UnknownIssuer");
    send("127.0.0.1", "truststore: ./own.pem", 8).process.wait_for_log("UnknownIssuer");
    send("localhost", "truststore: ./ca.pem", 9).process.wait_for_log("not valid for name");
    send("127.0.0.1", "truststore: ./ca.pem", 0).stop();
    send("localhost", "truststore: ./server.pem", 1).stop();
    send("localhost", "truststore: ./ca.pem, verify-hostname: false", 2).stop();
    send("localhost", "trust-all-certs: true", 3).stop();
    assert_eq!(server.lines(4), numbered(0..4));
}

#[test]
fn a_store_that_cannot_be_used_says_why() {
    if lacks(CLIENTS) {
        return;
    }
    let project = with_stores();
    project.write("old.jks", b"\xFE\xED\xFE\xED\0\0\0\x02");
    for (settings, problem) in [
        ("", "`ssl = true` needs it"),
        ("keystore: none.pem", "none.pem: No such file"),
        ("keystore: old.jks", "keytool -importkeystore -srckeystore old.jks -destkeystore old.p12"),
        ("keystore: server.p12, keystore-password: hunter2", "is the password right?"),
        ("keystore: server.pem", "it has no unencrypted private key"),
        ("keystore: server.pem, keystore-key: own.key", "certificate and key cannot be used"),
    ] {
        let report = problems(&project, &format!("{HTTPS}, {settings}"), &[MEMORY, TO_FILES]);
        assert!(report.contains(problem) && !report.contains("hunter2"), "{report}");
    }
}
