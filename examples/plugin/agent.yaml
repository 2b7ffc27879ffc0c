# Uses the four plugins of this crate beside built-in ones. From this folder:
#   cargo run -- agent -f agent.yaml --once
a1:
  sources:
    pulse:
      type: heartbeat
      interval: 10ms
      beats: 3
      interceptors:
        short: {type: truncate, maxLength: 6}
      channels: [c1, c2]
  channels:
    c1: {type: memory}
    c2: {type: memory}
  sinks:
    single: {type: append, channel: c1, path: beats.log}
    rolled:
      type: file_roll
      channel: c2
      sink: {directory: out, rollCount: 2, pathManager: numbered}
