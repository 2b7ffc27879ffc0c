//! Events as rows, and what becomes of those that are refused.

use flumen_engine::testkit::eventually;

use super::databases::{ALL, Database, Kind, SERVERS, certificates, each};
use super::{ONCE, RUN, VIEW_TABLES, VIEWS};

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn values_arrive_as_they_are() {
    const TEXT: &str = "'); DROP TABLE t; --\t\\N\\.\r\n\"?$1 :x é😀";
    for database in each(&ALL) {
        let (binary, raw) = database.binary("raw");
        let (time, note) = match database.kind {
            Kind::Postgres => ("timestamp", "encode(convert_to(note, 'UTF8'), 'hex')"),
            _ => ("datetime", "lower(hex(note))"),
        };
        let line = serde_json::json!({
            "id": i64::MAX, "user": {"note": TEXT}, "ok": true, "at": "2027-01-02T03:04:05+02:00", "tags": "1"
        });
        let lines = [&line.to_string(), r#"{"id": -1, "user": {"note": ""}, "ok": null}"#];
        database.configure(&format!(
            "setup: 'CREATE TABLE IF NOT EXISTS t (id bigint, note text, ok boolean, at {time}, tags json,
               site text, label text, taken bigint, raw {binary})',
             tables.t.columns: {{id: 'json:id', NOTE: 'json:user.note', ok: 'json:ok', at: 'json:at', tags: 'json:tags',
               site: 'header:site', label: 'text:%{{site}}!', taken: time, raw: body}}"
        ));
        // PostgreSQL gets a single row by INSERT, and several by COPY.
        for lines in [&lines[..1], &lines] {
            database.send(lines);
            database.project.succeed(ONCE);
        }
        let full = format!(
            "{}\t{}\t1\t2027-01-02 01:04:05\t\"1\"\tshop\tshop!\t{}",
            i64::MAX,
            hex(TEXT.as_bytes()),
            hex(lines[0].as_bytes())
        );
        let empty = format!("-1\t\tNULL\tNULL\tNULL\tshop\tshop!\t{}", hex(lines[1].as_bytes()));
        let rows = database.query(&format!(
            "SELECT id, {note}, CASE WHEN ok THEN 1 END, at, tags, site, label, {raw} FROM t
             WHERE taken > 1700000000000 ORDER BY id"
        ));
        assert_eq!(rows, [empty, full.clone(), full]);
    }
}

#[test]
fn the_last_event_of_a_key_sets_its_row_and_all_add_to_it() {
    for database in each(&ALL) {
        database.query(
            "CREATE TABLE totals (shop varchar(9), day int, last text, sales int, sum decimal(30, 2), PRIMARY KEY (day, shop));
             CREATE TABLE shops (shop varchar(9) PRIMARY KEY);
             INSERT INTO totals (shop, day) VALUES ('a', 1)",
        );
        database.configure(
            "tables: {
              totals: {key: [shop, day], columns: {shop: 'json:0', day: 'json:1', last: 'json:2'}, increment: {sales: 1, sum: 'json:3'}},
              shops: {key: shop, columns.shop: 'json:0'}}",
        );
        for _ in 0..2 {
            // `01` and `1` are one key to the database alone.
            database.send(&[
                r#"["a",1,"x",0.1]"#,
                r#"["b",1,"y",5]"#,
                r#"["a","01","w",1]"#,
                r#"["a",1,"z","-6e-1"]"#,
            ]);
            database.project.succeed(ONCE);
        }
        let rows = database.query("SELECT shop, day, last, sales FROM totals WHERE round(sum, 2) IN (1, 10) ORDER BY shop");
        assert_eq!(rows, ["a\t1\tz\t6", "b\t1\ty\t2"]);
        assert_eq!(database.count("shops"), 2);
    }
}

#[test]
fn a_refused_event_is_a_dead_letter_alone_and_reaches_no_table() {
    for database in each(&ALL) {
        database.query(
            &VIEW_TABLES.replace("views bigint", "views bigint, CHECK (article <> 'banned')"),
        );
        database.configure(VIEWS);
        let mut bad = vec![
            r#"{"n":-1,"article":"a1"}"#,
            r#"{"n":1,"article":"banned"}"#,
            r#"{"n":1}"#,
            r#"{"article":"a1"}"#,
            r#"{"n":1.6,"article":"a1"}"#,
            "no JSON",
        ];
        if database.kind != Kind::Sqlite {
            bad.extend([
                r#"{"n":"x","article":"a1"}"#,
                r#"{"n":1,"article":"far too long"}"#,
                r#"{"n":1e30,"article":"a1"}"#,
            ]);
        }
        for (index, line) in bad.iter().enumerate() {
            database.send_views(index * 50..(index + 1) * 50);
            database.send(&[line]);
        }
        let summary = database.project.run(ONCE).stdout;
        assert!(summary.contains(&format!("{} delivered", bad.len() * 50)), "{summary}");
        database.assert_views(bad.len() * 50);
        let dead = database.project.succeed("queue dump dead-letters -f agent.yaml");
        assert_eq!(dead.lines().count(), bad.len(), "{dead}");
        assert!(
            dead.contains("cannot write to counts")
                && dead.contains("counts.article needs a value"),
            "{dead}"
        );
    }
}

#[test]
fn an_upsert_never_changes_the_row_of_another_key() {
    for database in each(&ALL) {
        database
            .query("CREATE TABLE users (id int PRIMARY KEY, mail varchar(20) UNIQUE, name text)");
        database.configure(
            "tables.users: {key: id, columns: {id: 'json:0', mail: 'json:1', name: 'json:2'}}",
        );
        database.send(&[
            r#"[1,"a@x","Ann"]"#,
            r#"[2,"a@x","Bob"]"#,
            r#"[3,"c@x","Cy"]"#,
            r#"[3,"d@x","Di"]"#,
        ]);
        database.project.run(ONCE);
        database.send(&[r#"[3,"d@x","Dee"]"#]);
        database.project.run(ONCE);
        assert_eq!(
            database.query("SELECT * FROM users ORDER BY id"),
            ["1\ta@x\tAnn", "3\td@x\tDee"]
        );
    }
}

#[test]
fn a_key_of_zero_stays_zero() {
    for database in each(&[Kind::MariaDb, Kind::MySql]) {
        database.query("CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY)");
        database.configure("tables.t: {key: id, columns.id: body}");
        database.send(&["0"]);
        database.project.succeed(ONCE);
        assert_eq!(database.query("SELECT id FROM t"), ["0"]);
    }
}

#[test]
fn a_row_beyond_the_servers_packet_limit_does_not_stall_the_rest() {
    for database in each(&[Kind::MariaDb, Kind::MySql]) {
        database.query("CREATE TABLE t (a longtext, b longtext, c longtext, d longtext)");
        database.configure("tables.t.columns: {a: body, b: body, c: body, d: body}");
        let (large, fitting) = ("x".repeat(600_000), "y".repeat(400_000));
        database.send(&[&fitting, &fitting, &large, "z"]);
        database.project.run(ONCE);
        assert_eq!(database.query("SELECT length(d) FROM t"), ["400000", "400000", "1"]);
    }
}

#[test]
fn a_fault_of_the_whole_table_is_retried_until_it_is_mended() {
    for database in each(&[Kind::Sqlite, Kind::MariaDb, Kind::Postgres]) {
        database.configure(VIEWS);
        database.send_views(0..10);
        let agent = database.project.start(RUN);
        agent.wait_for_log("there is no table views");
        database.query(&VIEW_TABLES.replace(" PRIMARY KEY", ""));
        agent.wait_for_log("no primary or unique key on (article)");
        database.query("CREATE UNIQUE INDEX one_each ON counts (article)");
        agent.wait_for_log("working again");
        database.query("ALTER TABLE views RENAME TO kept; CREATE TABLE views (n bigint, article varchar(10), more int NOT NULL)");
        database.send_views(10..20);
        agent.wait_for_log("views.more has no default");
        database.query("DROP TABLE views; ALTER TABLE kept RENAME TO views");
        eventually("the views are stored", || database.count("views") == 20);
        assert!(!agent.stop().contains("dead letters"));
        database.assert_views(20);
    }
}

#[test]
fn a_table_with_no_transactions_is_not_written() {
    let Some(database) = Database::new(Kind::MariaDb) else { return };
    database.query(&format!("{VIEW_TABLES} ENGINE MyISAM"));
    database.configure(VIEWS);
    database.send_views(0..10);
    database.project.start(RUN).wait_for_log("the table counts has no transactions");
}

#[test]
fn tls_needs_a_server_that_the_trust_store_vouches_for() {
    for database in each(&SERVERS) {
        let file = |name| certificates().path(name).display().to_string();
        let mut url = database.url().replace(":secret@", "@");
        if database.kind != Kind::Postgres {
            let user = format!("{}@'127.0.0.1'", database.name);
            database.query(&format!(
                "CREATE USER {user} IDENTIFIED BY 'secret' REQUIRE X509; GRANT ALL ON * TO {user}"
            ));
            url = url.replace("flumen@", &format!("{}@", database.name));
        }
        let identity = format!("keystore: {}, keystore-password: sesame", file("client.p12"));
        let configure = |trusted| {
            let tls =
                format!("ssl: true, password: secret, {identity}, truststore: {}", file(trusted));
            database.configure_with(&url, "memory", &format!("{VIEWS}, {tls}"));
        };
        database.query(VIEW_TABLES);
        configure("own.pem");
        database.send_views(0..10);
        database.project.start(RUN).wait_for_log("invalid peer certificate");
        configure("ca.pem");
        database.project.succeed(ONCE);
        database.assert_views(10);
    }
}

#[test]
fn mistakes_in_the_settings_are_named() {
    let Some(database) = Database::new(Kind::Sqlite) else { return };
    let table = "tables.t.columns.a: body";
    for (url, sink, problem) in [
        ("oracle://u:hunter2@h/d", table, "it must begin with sqlite:"),
        ("mysql://u:hunter2@h", table, "the name of a database"),
        ("postgres://u:hunter2@h:x/d", table, "invalid value for option `port`"),
        ("sqlite::memory:", table, "it must name a file"),
        ("sqlite:a", "", "set `tables.<table>.columns.<column>`"),
        ("sqlite:a", "tables.t.columns.a: user.id", "`user.id` is not json:<path>"),
        ("sqlite:a", "tables.t.increment.a: 1", "which row `increment` adds to"),
        ("sqlite:a", "tables.t: {key: b, columns.a: body}", "`b` must be among"),
        (
            "sqlite:a",
            "tables.t: {key: a, columns.a: body, increment.b: time}",
            "`time` is not a number",
        ),
    ] {
        database.configure_with(url, "memory", sink);
        let checked = database.project.run("check -f agent.yaml");
        let report = checked.stdout + &checked.stderr;
        assert!(
            !checked.succeeded && report.contains(problem) && !report.contains("hunter2"),
            "{report}"
        );
    }
}
