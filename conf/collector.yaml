# Takes syslog, HTTP posts and other agents' events, and files them by host and hour.
#   flumen agent -f conf/collector.yaml
# It listens on loopback. Set LISTEN=0.0.0.0 to let other machines in.
collector:
  sources:
    syslog: {type: syslogtcp, host: "${LISTEN:-127.0.0.1}", port: 5140, channels: [disk]}
    posts: {type: http, bind: "${LISTEN:-127.0.0.1}", port: 8080, channels: [disk]}
    agents: {type: avro, bind: "${LISTEN:-127.0.0.1}", port: 4141, channels: [disk]}
  channels:
    disk: {type: file}
  sinks:
    files:
      type: file_roll
      channel: disk
      sink.directory: out/%{host}
      sink.pathManager: HOURLY
