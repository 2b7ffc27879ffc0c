# Takes every report of Exceptionless clients, and passes it through RabbitMQ into Elasticsearch.
# docs/error-reports.md has more.
#   EXCEPTIONLESS_KEY=a-long-random-key flumen agent -f conf/error-reports.yaml -n intake
#   flumen agent -f conf/error-reports.yaml -n indexer
intake:
  sources:
    clients:
      type: http
      bind: ${BIND:-127.0.0.1}
      port: ${PORT:-5200}
      handler: {type: exceptionless, apiKeys: '${EXCEPTIONLESS_KEY}'}
      channels: [disk]
  channels:
    # Clients drop what they cannot send, so the disk is the only limit.
    disk: {type: file, capacity: 1000000000}
  sinks:
    queue:
      type: rabbitmq
      channel: disk
      url: ${RABBITMQ_URL:-amqp://guest:guest@localhost}
      queue: error-reports
      declare: true

indexer:
  sources:
    queue:
      type: rabbitmq
      url: ${RABBITMQ_URL:-amqp://guest:guest@localhost}
      queue: error-reports
      declare: true
      channels: [memory]
  channels:
    memory: {type: memory}
  sinks:
    search:
      type: elasticsearch
      channel: memory
      hosts: ${ELASTICSEARCH_HOSTS:-localhost}
      index: error-reports-%Y.%m
      # Applications put anything in `data`. All is stored, but only these fields are indexed, so
      # that no report is refused for a field's type.
      templates.error-reports: >
        {"index_patterns": ["error-reports-*"],
         "template": {
           "settings": {"index.mapping.ignore_malformed": true},
           "mappings": {"dynamic": false, "properties": {
             "@timestamp": {"type": "date"},
             "type": {"type": "keyword", "ignore_above": 1024},
             "source": {"type": "keyword", "ignore_above": 1024},
             "tags": {"type": "keyword", "ignore_above": 1024},
             "reference_id": {"type": "keyword", "ignore_above": 1024},
             "message": {"type": "text"},
             "data.@error.type": {"type": "keyword", "ignore_above": 1024},
             "data.@error.message": {"type": "text"},
             "@headers.project": {"type": "keyword", "ignore_above": 1024}}}}}
