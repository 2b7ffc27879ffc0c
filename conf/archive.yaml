# Keeps a compressed archive of each log by day, with stack traces whole and no debug lines.
#   flumen agent -f conf/archive.yaml
a1:
  sources:
    logs:
      type: taildir
      filegroups: {shop: conf/logs/shop.log, web: conf/logs/access.log}
      headers: {shop.app: shop, web.app: web}
      multiline: java
      interceptors:
        no-debug: {type: regex_filter, regex: '^\S+ \S+ DEBUG ', excludeEvents: true}
      channels: [disk]
  channels:
    disk: {type: file}
  sinks:
    archive:
      type: file_roll
      channel: disk
      sink:
        directory: out/%{app}/%Y-%m
        pathManager: DAILY
        pathManager.extension: log
        compression: gzip
        inUseSuffix: .tmp
        retention.maxAge: 90d
