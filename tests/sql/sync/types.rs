//! Values at the edges of their types.

use super::Pair;
use crate::sql::ONCE;
use crate::sql::databases::Kind;

#[test]
fn mysql_gets_the_very_same_values() {
    for kind in [Kind::MariaDb, Kind::MySql] {
        let Some(pair) = Pair::new(kind, kind) else { continue };
        pair.source.query(
            "CREATE TABLE t (id varbinary(4) PRIMARY KEY, a year, b bit(64), c decimal(65, 30), d double, e time(2),
               f timestamp(6) NULL, g date, h set('1', '4', 'x'), i binary(3), j text CHARACTER SET latin1,
               k char(3) CHARACTER SET gbk, l geometry, m json);
             SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+05:30';
             INSERT t VALUES
               (x'ff00', 0, ~0, concat(repeat(9, 35), '.', repeat(9, 30)), 1.7976931348623157e308, '-838:59:59',
                '2027-01-02 03:04:05.000006', '2020-02-31', '4', x'80', '€é', '中', point(1, 2.5), 'null'),
               ('', 2155, 49, -1e-30, 5e-324, '-00:00:00.12', 0, 0, '', '', '', '', NULL, '\"text\"'),
               (x'fe', NULL, 0, 0, 0.1, 0, NULL, '2020-00-00', '1,x', NULL, NULL, NULL, NULL, NULL),
               (x'fd', NULL, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)",
        );
        pair.configure("");
        pair.target.project.succeed(ONCE);
        pair.source.query("DELETE FROM t WHERE id = x'fd'");
        pair.target.project.succeed(ONCE);
        let all = "SELECT hex(id), a, b + 0, c, d, e, f, g, h, hex(i), hex(j), hex(k), hex(l), m, m IS NULL FROM t ORDER BY id";
        assert_eq!(pair.target.count("t"), 3);
        assert_eq!(pair.target.query(all), pair.source.query(all));
    }
}

#[test]
fn postgres_takes_them_in_its_own_types_from_a_user_with_few_rights() {
    let Some(pair) = Pair::new(Kind::MySql, Kind::Postgres) else { return };
    let user = &pair.target.name;
    pair.source.query(
        "CREATE TABLE gone (id int); CREATE TABLE t (Id int PRIMARY KEY, a bit, b time(2), c timestamp(6), d date, e json,
           parent int, FOREIGN KEY (parent) REFERENCES t (Id));
         SET sql_mode = '', time_zone = '+05:30';
         INSERT t VALUES (1, 1, '-838:59:58.12', '2027-01-02 05:30:00.000006', 0, '\"text\"', NULL);
         SET binlog_row_image = MINIMAL; UPDATE t SET parent = 1; DROP TABLE gone",
    );
    pair.target.query(&format!(
        "CREATE USER {user} PASSWORD 'secret'; CREATE SCHEMA other AUTHORIZATION {user};
         GRANT CREATE ON SCHEMA public TO {user}; SET ROLE {user}; CREATE TABLE gone (id int);
         CREATE TABLE other.copy (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, a boolean, b interval,
           c timestamptz, d text, e jsonb, parent int REFERENCES other.copy, more int DEFAULT 7)"
    ));
    let url = pair.target.url().replace("flumen:", &format!("{user}:"));
    pair.configure_with(&pair.folder(), &url, "rename.t: other.copy");
    pair.target.project.succeed(ONCE);
    assert_eq!(
        pair.target.query("SELECT *, to_regclass('gone') FROM other.copy"),
        ["1\tt\t-838:59:58.12\t2027-01-02 00:00:00.000006+00\t0000-00-00\t\"text\"\t1\t7\tNULL"]
    );
}
