//! Flume's components that flumen lacks, so that each is refused by name and not as a typo.

use flumen_engine::plugin::Unavailable;

flumen_engine::inventory::submit!(Unavailable { advise });

struct Lacking {
    kind: &'static str,
    title: &'static str,
    /// Flume's aliases, and its class names without their package.
    names: &'static [&'static str],
    advice: &'static str,
}

const USE_AVRO: &str = "use `avro` at both ends of the hop";
const RELAY_IN: &str = "keep a Flume agent for it, with an `avro` sink that sends to this agent";
const RELAY_OUT: &str = "keep a Flume agent for it, and send to that with an `avro` sink";

const LACKING: &[Lacking] = &[
    source("Thrift", &["thrift", "ThriftSource"], USE_AVRO),
    source("JMS", &["jms", "JMSSource"], RELAY_IN),
    source("Twitter", &["twitter", "TwitterSource"], RELAY_IN),
    source("Scribe", &["scribe", "ScribeSource"], RELAY_IN),
    source("legacy", &["AvroLegacySource", "ThriftLegacySource"], RELAY_IN),
    sink("Thrift", &["thrift", "ThriftSink"], USE_AVRO),
    sink("Hive", &["hive", "HiveSink"], RELAY_OUT),
    sink("HBase", &["hbase", "HBaseSink", "hbase2", "HBase2Sink"], RELAY_OUT),
    sink("HBase", &["asynchbase", "AsyncHBaseSink"], RELAY_OUT),
    sink("IRC", &["irc", "IRCSink"], RELAY_OUT),
    sink("Solr", &["morphline_solr", "MorphlineSolrSink", "MorphlineSink"], RELAY_OUT),
    sink("Kudu", &["kudu", "KuduSink"], RELAY_OUT),
    sink("Kite dataset", &["DatasetSink"], RELAY_OUT),
    sink("Elasticsearch transport", &["ElasticSearchSink"], "`elasticsearch` uses the HTTP port"),
    sink("Spark", &["SparkSink"], RELAY_OUT),
    channel("JDBC", &["jdbc", "JdbcChannel"], "`file` is as durable"),
    channel("pseudo-transactional", &["PseudoTxnMemoryChannel"], "use `memory`"),
];

type Names = &'static [&'static str];

const fn source(title: &'static str, names: Names, advice: &'static str) -> Lacking {
    Lacking { kind: "source", title, names, advice }
}

const fn sink(title: &'static str, names: Names, advice: &'static str) -> Lacking {
    Lacking { kind: "sink", title, names, advice }
}

const fn channel(title: &'static str, names: Names, advice: &'static str) -> Lacking {
    Lacking { kind: "channel", title, names, advice }
}

fn advise(kind: &str, name: &str) -> Option<String> {
    let short = if name.starts_with("org.apache.") { name.rsplit('.').next()? } else { name };
    let Lacking { title, advice, .. } = LACKING.iter().find(|lacking| {
        lacking.kind == kind && lacking.names.iter().any(|own| own.eq_ignore_ascii_case(short))
    })?;
    Some(format!("flumen does not have Flume's {title} {kind}; {advice}"))
}

#[cfg(test)]
mod tests {
    use flumen_engine::plugin::{Channel, Sink, Source};
    use flumen_engine::testkit::build;

    #[test]
    fn what_flume_has_is_refused_by_name_and_a_typo_as_a_typo() {
        for (report, expected) in [
            (build::<dyn Source>("type = THRIFT").err(), "Flume's Thrift source; use `avro`"),
            (build::<dyn Sink>("type = org.apache.flume.sink.hbase.HBaseSink").err(), "HBase sink"),
            (build::<dyn Channel>("type = jdbc").err(), "Flume's JDBC channel"),
            (build::<dyn Sink>("type = loger").err(), "did you mean `logger`"),
        ] {
            let report = report.unwrap();
            assert!(report.contains(expected), "{report}");
        }
    }
}
