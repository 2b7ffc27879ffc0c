# Keeps the program's log on disk until the agent of conf/application-logs.yaml has it.
shop:
  sources:
    program: {type: embedded, channels: [disk]}
  channels:
    disk: {type: file}
  sinks:
    collector: {type: avro, channel: disk, hostname: 127.0.0.1, port: "${COLLECTOR_PORT:-4141}"}
