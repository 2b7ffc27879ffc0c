# Keeps exact copies of a server's binlogs on another machine, and turns them into JSON there.
#   flumen agent -f conf/binlog-mirror.yaml -n sender    # beside MySQL or MariaDB
#   flumen agent -f conf/binlog-mirror.yaml -n mirror    # on the other machine
# Both use loopback. Set MIRROR_HOST for the sender and LISTEN=0.0.0.0 for the mirror, and give the
# hop TLS (docs/network.md): the logs hold all your data.
sender:
  sources:
    logs:
      type: mysql_binlog
      directory: ${BINLOGS:-/var/lib/mysql}
      format: raw
      channels: [out]
  channels:
    out: {type: memory}
  sinks:
    hop:
      type: avro
      channel: out
      hostname: ${MIRROR_HOST:-127.0.0.1}
      port: ${MIRROR_PORT:-4545}

mirror:
  sources:
    hop:
      type: avro
      bind: ${LISTEN:-127.0.0.1}
      port: ${MIRROR_PORT:-4545}
      channels: [pieces]
    changes: {type: mysql_binlog, directory: mirror, channels: [rows]}
  channels:
    # The sender moves on once this channel has a piece, so it must be on disk.
    pieces: {type: file}
    rows: {type: memory}
  sinks:
    copies: {type: binlog_mirror, channel: pieces, directory: mirror}
    files:
      type: file_roll
      channel: rows
      sink.directory: out
      sink.pathManager: HOURLY
