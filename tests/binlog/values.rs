//! Values, compared with what `SELECT` returns.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Server, on_servers, rows};

/// A column's type, and its values in SQL.
type Column = (String, Vec<String>);

fn columns(lines: &str) -> Vec<Column> {
    let column = |line: &str| {
        let (kind, values) = line.trim().split_once(": ").unwrap();
        (kind.to_owned(), values.split(" | ").map(str::to_owned).collect())
    };
    lines.lines().filter(|line| !line.trim().is_empty()).map(column).collect()
}

/// Inserts the values, with names first from the DDL and then from row metadata alone.
#[track_caller]
fn compare(server: &Server<'_>, columns: &[Column]) {
    let declared: String =
        columns.iter().enumerate().map(|(at, it)| format!(", c{at} {} NULL", it.0)).collect();
    let height = columns.iter().map(|(_, values)| values.len()).max().unwrap() + 1;
    let tuples = (0..height).map(|row| {
        let values =
            columns.iter().map(|(_, values)| values.get(row).map_or("NULL", String::as_str));
        format!("({row}, {})", values.collect::<Vec<_>>().join(", "))
    });
    let insert = format!("INSERT INTO t VALUES {}", tuples.collect::<Vec<_>>().join(", "));
    server.run(&format!("CREATE TABLE t (id INT PRIMARY KEY{declared}); {insert}"));
    assert_selected(server, columns, &rows(&server.print("")));
    // The log shows these as BINARY.
    if !declared.contains("INET") {
        server.run("SET GLOBAL binlog_row_metadata = FULL; TRUNCATE t");
        server.purge();
        server.run(&insert);
        assert_selected(server, columns, &rows(&server.print("")));
    }
}

#[track_caller]
fn assert_selected(server: &Server<'_>, columns: &[Column], rows: &Value) {
    let is_binary = |kind: &str| ["BINARY", "BLOB", "POINT"].iter().any(|word| kind.contains(word));
    let expressions = columns.iter().enumerate().map(|(at, (kind, _))| match kind {
        _ if is_binary(kind) => format!("HEX(c{at})"),
        _ if kind.starts_with("BIT") || kind == "YEAR" => format!("HEX(CONCAT(c{at} + 0))"),
        _ if kind == "FLOAT" => format!("HEX(CONCAT(c{at} * 1e0))"),
        _ => format!("HEX(CONVERT(c{at} USING utf8mb4))"),
    });
    let list = expressions.collect::<Vec<_>>().join(", ");
    let selected =
        server.run(&format!("SET time_zone = '+00:00'; SELECT {list} FROM t ORDER BY id"));
    assert_eq!(rows.as_array().unwrap().len(), selected.len());
    for (row, line) in selected.iter().enumerate() {
        for (at, hex) in line.split('\t').enumerate() {
            let (kind, found) = (columns[at].0.as_str(), &rows[row][format!("c{at}")]);
            let pairs = (0..hex.len()).step_by(2);
            let bytes: Vec<u8> =
                pairs.filter_map(|at| u8::from_str_radix(&hex[at..at + 2], 16).ok()).collect();
            let text = String::from_utf8_lossy(&bytes);
            let expected = match kind {
                _ if hex == "NULL" => Value::Null,
                _ if is_binary(kind) => BASE64_STANDARD.encode(&bytes).into(),
                "FLOAT" => parse(&format!("{:?}", text.parse::<f64>().unwrap() as f32)),
                "DOUBLE" => parse(&format!("{:?}", text.parse::<f64>().unwrap())),
                _ if kind.split(' ').next().unwrap().ends_with("INT") => parse(&text),
                _ if kind.starts_with("BIT") || kind == "YEAR" => parse(&text),
                _ => text.into(),
            };
            assert!(
                *found == expected,
                "{kind}, row {row}: {:.300} is not {:.300}",
                found.to_string(),
                expected.to_string()
            );
        }
    }
}

fn parse(text: &str) -> Value {
    text.parse().unwrap()
}

on_servers!(numbers_are_exact);
fn numbers_are_exact(server: &mut Server<'_>) {
    let most = format!("{}.{}", "9".repeat(35), "9".repeat(30));
    compare(
        server,
        &columns(&format!(
            "
        BIGINT UNSIGNED: 0 | 18446744073709551615
        YEAR: 0 | 1901 | 2155
        TINYINT: -128 | 127
        BIT(64): 0 | 18446744073709551615 | 258
        TINYINT UNSIGNED: 0 | 255
        DECIMAL(65,30): -{most} | {most} | 0 | 1e-30 | -1000000000.000000001
        SMALLINT: -32768 | 32767
        VARCHAR(3): 'a'
        SMALLINT UNSIGNED: 0 | 65535
        FLOAT: -3.40282e38 | 1.1 | 16777215 | 0
        MEDIUMINT UNSIGNED: 0 | 16777215
        MEDIUMINT: -8388608 | 8388607 | -1
        BIT(1): 0 | 1
        INT UNSIGNED: 0 | 4294967295
        DOUBLE: -1.7976931348623157e308 | 0.30000000000000004 | 2.2250738585072014e-308
        INT: -2147483648 | 2147483647
        BIT(9): 257
        BIGINT: -9223372036854775808 | 9223372036854775807
        DECIMAL(9,9): -0.000000001 | 0.5
        DECIMAL(10,0) UNSIGNED: 0 | 9999999999 | 1000000000
        DECIMAL(5,2): -0.01 | 100.5"
        )),
    );
}

on_servers!(times_keep_sign_fraction_and_zeros);
fn times_keep_sign_fraction_and_zeros(server: &mut Server<'_>) {
    let each_precision = (0..=6).map(|digits| format!("
        TIME({digits}): '-838:59:59' | '838:59:59' | '-00:00:00.12' | '-01:02:03.000405' | '12:00:00.987654' | 0
        DATETIME({digits}): 0 | '2020-00-00 01:02:03' | '1000-01-01 00:00:00.012345' | '9999-12-31 23:59:59.4'
        TIMESTAMP({digits}): 0 | '1970-01-01 05:30:01' | '2024-03-01 01:00:00.123456' | '2038-01-19 08:44:07'"));
    let dates = "DATE: 0 | '2020-00-00' | '1970-01-01' | '9999-12-31'";
    compare(server, &columns(&(dates.to_owned() + &each_precision.collect::<String>())));
}

on_servers!(text_is_read_in_its_own_character_set);
fn text_is_read_in_its_own_character_set(server: &mut Server<'_>) {
    let members = (0..64).map(|bit| format!("'m{bit}'")).collect::<Vec<_>>().join(",");
    let labels = (0..300).map(|label| format!("'e{label}'")).collect::<Vec<_>>().join(",");
    compare(
        server,
        &columns(&format!(
            r#"
        VARCHAR(20) CHARSET latin1: 'café €“' | x'81C3A9' | ''
        POINT: ST_GeomFromText('POINT(1 2)')
        TEXT CHARSET gbk: '你好，世界' | 'plain'
        BLOB: x'00FF80' | 'text' | ''
        CHAR(255): '😀 "quoted" \\ \n\0\t' | 'padded   ' | REPEAT('é', 255)
        BINARY(4): x'0100' | ''
        VARBINARY(300): x'C328'
        ENUM('a,b', 'it''s', '"q"', 'é') CHARSET latin1: 1 | 2 | 3 | 4 | 'none of them'
        SET('x', 'y''s', '"z"', '好') CHARSET gbk: 15 | 0 | 10
        SET({members}): 'm0,m63'
        ENUM({labels}): 'e299'
        CHAR(4) CHARSET utf16: 'a😀 ' | '†'
        VARCHAR(4) CHARSET utf32: 'a😀'
        CHAR(4) CHARSET ucs2: 'añ'
        TINYTEXT CHARSET sjis: 'こんにちは' | x'815F81608161817C8191819281CA'
        TINYTEXT CHARSET ujis: x'A1C0A1C1A1C2A1DDA1F1A1F2A2CC'
        TINYTEXT CHARSET cp932: x'8160'
        TINYTEXT CHARSET gb2312: x'A1A4A1AA'
        TINYTEXT CHARSET koi8u: x'95AEBE'
        MEDIUMTEXT CHARSET cp1251: 'привет'
        LONGTEXT CHARSET euckr: '안녕'
        VARCHAR(5) CHARSET big5: '繁體' | x'A145A1E3A244'
        LONGBLOB: REPEAT(x'FE', 70000)"#
        )),
    );
}

on_servers!(mariadbs_own_types_are_read: mariadb MariaDb);
fn mariadbs_own_types_are_read(server: &mut Server<'_>) {
    compare(
        server,
        &columns(
            r#"
        UUID: '123e4567-e89b-12d3-a456-426655440000' | '018f4e2a-0b1c-7def-8123-456789abcdef'
        INET6: '2001:db8::1' | '::ffff:1.2.3.4' | '1::' | '::1.2.3.4' | '::' | '::304' | '1:0:2:3:4:5:6:7' | '1:0:0:2:0:0:3:4' | '1:2:3:4:5:6:7:8'
        INET4: '10.0.0.0'
        JSON: '{"a":  [1, "é"]}'
        TEXT COMPRESSED: REPEAT('é', 5000) | 'short' | ''
        VARCHAR(255) COMPRESSED CHARSET latin1: REPEAT('é', 255) | 'é'
        VARBINARY(254) COMPRESSED: REPEAT(x'FF', 254)"#,
        ),
    );
}

on_servers!(json_is_whole_however_it_was_updated: mysql MySql);
fn json_is_whole_however_it_was_updated(server: &mut Server<'_>) {
    let columns = columns(
        r#"
        JSON: '{"a": "a long text", "b c": [1, 2, {"d": null}], "zz": true}' | 'null' | '"\\u0001\\"é"' | '[]'
        INT: 1
        JSON: JSON_OBJECT('pad', REPEAT('x', 70000), 'n', JSON_ARRAY(70000, -70000, 1, false)) | '[1.5, 1e15, 1e14, 1e-7, 1.5e-20, -0.0, 1234567890123456.5, 18446744073709551615, -9223372036854775808, 65535]' | JSON_ARRAY(-1.50, DATE'2020-01-02', TIME'-838:00:00.5', TIMESTAMP'2020-01-02 03:04:05', x'00FF', CAST(REPEAT('a', 99) AS BINARY))"#,
    );
    compare(server, &columns);
    for (round, options) in ["", "PARTIAL_JSON"].into_iter().enumerate() {
        let edits = [
            format!("c0 = JSON_SET(c0, '$.a', '{round}')"),
            format!(
                r#"c2 = JSON_REPLACE(c2, '$.n[last]', {round}, '$.pad', REPEAT('y', 9 - {round}))"#
            ),
            r#"c0 = JSON_REMOVE(c0, '$."b c"[0]'), c2 = JSON_REMOVE(c2, '$.n[1]')"#.to_owned(),
            format!(
                r#"c0 = JSON_SET(c0, '$."b c"[last].d', {round}, '$.k{round}', 2, '$."b c"[9].d', 3), c1 = c1 + 1"#
            ),
        ];
        for edit in edits {
            server.run(&format!(
                "SET binlog_row_value_options = '{options}'; UPDATE t SET {edit} WHERE id = 0"
            ));
            let mut table = rows(&server.print("")).as_array().unwrap().clone();
            table[0] = table.pop().unwrap();
            table.truncate(5);
            assert_selected(server, &columns, &table.into());
        }
    }
    server.run(
        "SET binlog_row_value_options = PARTIAL_JSON, binlog_row_image = MINIMAL;
         UPDATE t SET c2 = JSON_SET(c2, '$.pad', 'z') WHERE id = 0",
    );
    let edits = json!({"edits": [{"op": "replace", "path": "$.pad", "value": "z"}]});
    assert_eq!(server.print("").pop().unwrap()["data"], json!({"id": 0, "c2": edits}));
}

on_servers!(an_absent_column_is_not_null);
fn an_absent_column_is_not_null(server: &mut Server<'_>) {
    server.run(
        "CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT DEFAULT 7); SET binlog_row_image = MINIMAL;
         INSERT INTO t (id, a) VALUES (1, NULL); UPDATE t SET b = NULL; UPDATE t SET id = 2; DELETE FROM t",
    );
    let events = server.print("--include-ddl false");
    let expected = json!([{"id": 1, "a": null}, {"id": 1, "b": null}, {"id": 2}, {"id": 2}]);
    assert_eq!(rows(&events), expected);
    assert_eq!([&events[1]["old"], &events[2]["old"]], [&json!({}), &json!({"id": 1})]);
}
