# Takes the logs that applications send, keeps a range of levels, and files them by system and hour.
#   flumen agent -f conf/application-logs.yaml
#   curl -d '{"systemName": "shop", "logs": ["INFO up", "DEBUG noise"]}' http://127.0.0.1:8080/
# It listens on loopback. Set LISTEN=0.0.0.0 to let other machines in, and then ask for keys with
# `handler.apiKeys`. docs/application-logs.md has recipes for log4j, Python and Rust.
logs:
  sources:
    json:
      type: http
      bind: ${LISTEN:-127.0.0.1}
      port: 8080
      handler: ndjson
      handler.split: logs
      interceptors:
        levels: &levels {type: level_range, levelMin: "${LEVEL_MIN:-INFO}", levelMax: FATAL}
      channels: [disk]
    lines:
      type: http
      bind: ${LISTEN:-127.0.0.1}
      port: 8081
      handler: lines
      handler.multiline: java
      interceptors: {levels: *levels}
      channels: [disk]
    forms:
      type: http
      bind: ${LISTEN:-127.0.0.1}
      port: 8082
      handler: form
      interceptors: {levels: *levels}
      channels: [disk]
    # For log4j 1.2 and for embedded agents. log4j's appender can name its system only in the line.
    avro:
      type: avro
      bind: ${LISTEN:-127.0.0.1}
      port: 4141
      interceptors:
        levels: *levels
        system: {type: regex_extractor, regex: '^\[(?<systemName>[\w.-]+)\] '}
        no-line-end: {type: search_replace, searchPattern: '\r?\n\z'}
      channels: [disk]
  channels:
    disk: {type: file}
  sinks:
    files:
      type: file_roll
      channel: disk
      sink:
        directory: out/%{systemName}
        pathManager: HOURLY
        pathManager.extension: log
