//! What is particular to the Redis source and sink. `connectors` has what they share with others.

mod sink;
mod source;

use crate::support::flow::{FILES, MEMORY, ONCE, RUN, project};
use crate::support::numbered;
use crate::support::redis::Redis;

fn redis(server: &Redis, mode: &str, key: &str, more: &str) -> String {
    format!("type = redis\nurl = {}\nmode = {mode}\nkey = {key}\n{more}", server.url())
}

#[test]
fn a_new_connection_logs_in_over_tls_and_selects_its_database_again() {
    let Some(mut server) = Redis::start() else { return };
    server.run("ACL SETUSER default >s@me");
    let over_tls = |key: &str, password: &str| {
        format!(
            "type = redis\nmode = list\nkey = {key}\ntruststore = {}/cert.pem
             url = rediss://default:{password}@127.0.0.1:{}/3",
            server.folder.display(),
            server.tls_port
        )
    };
    let stranger = project(&over_tls("in", "sesame"), MEMORY, FILES);
    let errors = stranger.fail(ONCE);
    assert!(errors.contains("WRONGPASS") && !errors.contains("sesame"), "{errors}");
    project(&over_tls("in", "s%40me"), MEMORY, FILES).succeed(ONCE);

    let relay = project(&over_tls("in", "secret"), MEMORY, &over_tls("out", "secret"));
    let _agent = relay.start(RUN);
    for line in numbered(0..2) {
        let mut client = server.connect();
        ::redis::pipe().cmd("SELECT").arg(3).rpush("in", &line).exec(&mut client).unwrap();
        let mut pop = ::redis::cmd("BLPOP");
        pop.arg("out").arg(60);
        while pop.query::<(String, String)>(&mut client).unwrap().1 != line {}
        server.kill();
        server.resume();
    }
}
