# Keeps a copy of the database `shop` on another server, which may be MySQL, MariaDB or PostgreSQL.
#   export SOURCE_URL=mysql://user:password@host TARGET_URL=mysql://user:password@other/shop
#   flumen agent -f conf/table-sync.yaml
# The target's database must exist. docs/table-sync.md has the rights that both accounts need.
a1:
  sources:
    shop:
      type: mysql_binlog
      url: ${SOURCE_URL:-mysql://flumen@127.0.0.1:3306}
      tables: [shop.*]
      snapshot: true
      requireRows: true
      channels: [changes]
  channels:
    changes: {type: memory}
  sinks:
    copy:
      type: sql
      channel: changes
      url: ${TARGET_URL:-mysql://flumen@127.0.0.1:3307/shop}
      sync:
        database: shop
        rename: {item: products}
