# Stores each view of an article, and keeps a count for each article. It needs Redis and no other server.
#   flumen agent -f conf/article-views.yaml
#   redis-cli XADD views '*' article intro-to-rust reader ann
#   sqlite3 out/views.db 'SELECT * FROM article_counts'
a1:
  sources:
    site:
      type: redis
      url: ${REDIS_URL:-redis://127.0.0.1:6379}
      mode: stream
      key: views
      channels: [views]
  channels:
    views: {type: memory}
  sinks:
    database:
      type: sql
      channel: views
      url: sqlite:out/views.db
      setup: |
        CREATE TABLE IF NOT EXISTS views (article TEXT NOT NULL, reader TEXT, viewed_at TIMESTAMP NOT NULL);
        CREATE TABLE IF NOT EXISTS article_counts (article TEXT PRIMARY KEY, views INTEGER NOT NULL);
      tables:
        views:
          columns:
            article: json:article
            reader: json:reader
            viewed_at: time
        article_counts:
          key: [article]
          columns:
            article: json:article
          increment:
            views: 1
