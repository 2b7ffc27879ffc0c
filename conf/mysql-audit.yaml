# Keeps an audit trail of every change in MySQL or MariaDB: a JSON line for each row, in a file for
# each database and hour of commit. It needs no account, only the right to read the binlog files.
#   BINLOG_DIR=/var/lib/mysql flumen agent -f conf/mysql-audit.yaml
a1:
  sources:
    changes:
      type: mysql_binlog
      directory: ${BINLOG_DIR:-/var/lib/mysql}
      excludeTables: ["*.sessions", "*._*_gho", "*._*_ghc"]
      channels: [c1]
  channels:
    c1: {type: memory, capacity: 100000}
  sinks:
    trail:
      type: file_roll
      channel: c1
      sink:
        directory: audit/%{database}/%Y-%m-%d
        pathManager: HOURLY
        pathManager.extension: jsonl
        inUseSuffix: .tmp
