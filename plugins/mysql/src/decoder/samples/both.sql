-- mysql.000001 and mariadb.000001 are what MySQL 8.4 and MariaDB 10.11 log for this, with
-- binlog_format = ROW and, in MySQL, gtid_mode = ON and binlog_row_metadata = FULL.
CREATE DATABASE s;
USE s;
CREATE TABLE t (id INT PRIMARY KEY, d DECIMAL(20,4), f DOUBLE, b BIT(9), y YEAR, day DATE, t TIME(3),
  dt DATETIME(6), ts TIMESTAMP(1) NULL, c CHAR(5) CHARSET gbk, raw BINARY(3), e ENUM('a','b'),
  s SET('x','y'), j JSON, g POINT, note TEXT /*M! COMPRESSED */);
INSERT INTO t VALUES (1, -1.5, 2.5, 3, 2001, '2020-01-02', '-01:02:03.4', '2020-01-02 03:04:05.6',
  '2020-01-02 03:04:05.6', '好', 'a', 'b', 'x,y', JSON_OBJECT('a', JSON_ARRAY(1, 'some long text', 1.50)),
  POINT(1, 2), REPEAT('n', 200));
/*!80003 SET binlog_row_value_options = PARTIAL_JSON */;
UPDATE t SET id = 2, j = JSON_SET(j, '$.a[1]', 'z');
XA START 'x'; INSERT INTO t (id) VALUES (3); XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x';
/*!80020 SET binlog_transaction_compression = ON, gtid_next = 'AUTOMATIC:tag' */;
/*M! SET GLOBAL log_bin_compress = ON, log_bin_compress_min_len = 10 */;
ALTER TABLE t ADD n INT UNSIGNED FIRST;
BEGIN; INSERT INTO t (id) VALUES (4); SAVEPOINT a; DELETE FROM t WHERE id = 2; COMMIT;
FLUSH BINARY LOGS;
