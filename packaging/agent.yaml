# Copies the logs in /var/log/app into hourly files. The user flumen must be able to read them.
# The agent reloads when this file changes. /usr/share/doc/flumen has the manual and more configs.
a1:
  sources:
    logs: {type: taildir, filegroups: {app: /var/log/app/.*log}, channels: [memory]}
  channels:
    memory: {type: memory}
  sinks:
    files: {type: file_roll, channel: memory, sink.directory: /var/lib/flumen/out, sink.pathManager: HOURLY}
