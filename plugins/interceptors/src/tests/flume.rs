use std::collections::{BTreeMap, HashSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use flumen_engine::testkit::{bodies, shared_file};
use serde_json::Value;

use super::*;

fn body(event: &Value) -> Vec<u8> {
    let encoded = event["body_base64"].as_str().map(|text| BASE64_STANDARD.decode(text).unwrap());
    encoded.unwrap_or_else(|| event["body"].as_str().unwrap().into())
}

/// The members that are strings, so that Flume's null headers count as absent.
fn strings(object: &Value) -> BTreeMap<&str, &str> {
    let members = object.as_object().unwrap().iter();
    members.filter_map(|(name, value)| Some((name.as_str(), value.as_str()?))).collect()
}

#[test]
fn the_recorded_cases_give_what_flume_gave() {
    let Some(cases) = shared_file("flume/golden/interceptors.jsonl") else { return };
    for line in cases.lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let mut config = strings(&case["config"]);
        if config.contains_key("serializers.s.pattern") {
            config.insert("serializers.s.timeZone", "UTC");
        }
        let lines =
            config.iter().map(|(key, value)| format!("{key} = {}\n", value.replace('\\', r"\\")));
        let settings: String = lines.collect();
        // Flume refuses two harmless spellings, and sees a missing group only once an event matches.
        let is_harmless =
            config["type"] == "uuid" || config.get("serializers.s1.type") == Some(&"default");
        let is_broken = case["stage"] == "configure" || config.get("replaceString") == Some(&"$2");
        assert_eq!(try_build(&settings).is_err(), is_broken && !is_harmless, "{line}");
        if is_broken {
            continue;
        }
        let (sent, mut builder) = (body(&case["in"]), BatchBuilder::default());
        let mut event = builder.push(&sent);
        strings(&case["in"]["headers"])
            .iter()
            .for_each(|(name, value)| _ = event.header(name, value));
        let (batch, dead) = apply(&settings, builder.finish());
        assert_eq!(dead.len(), usize::from(case["stage"] == "intercept"), "{line}");
        assert_eq!(batch.len(), usize::from(case["out"].is_object()), "{line}");
        let Some(event) = batch.events().next() else { continue };
        // Flume garbles bad bytes even where nothing matches.
        let garbled = case["out"]["body"] == "caf\u{FFFD}";
        assert_eq!(event.body(), if garbled { sent } else { body(&case["out"]) }, "{line}");
        let expected = strings(&case["out"]["headers"]);
        assert_eq!(event.headers().count(), expected.len(), "{line}");
        for (name, flume) in expected {
            let ours = event.header(name).unwrap();
            let is_like = match flume {
                "127.0.0.2" | "agent.example.test" => !ours.is_empty() && ours != "old",
                _ if flume.starts_with("17989088") => ours == NOW.to_string(),
                _ if flume.len() >= 36 => ours.len() == flume.len(),
                _ => ours == flume,
            };
            assert!(is_like, "{line}: {ours}");
        }
    }
}

#[test]
fn headers_that_all_events_share_stay_shared() {
    for settings in
        ["type = timestamp", "type = host", "type = static", "type = remove_header;;matching = .*"]
    {
        let (batch, _) = apply(settings, Batch::from_bodies(["a", "b"]));
        assert!(batch.has_uniform_headers() && batch.as_lines().is_some(), "{settings}");
    }
}

#[test]
fn each_event_keeps_or_loses_its_own_headers() {
    let mut batch = with_headers(&["x1=1 dc=la x2=2 keep=3", "", "x3=4"]);
    batch.set_header("x0", "0");
    let (batch, _) = apply("type = static;;key = dc;;value = ny", batch);
    let (batch, _) = apply(r"type = remove_header;;matching = x\d", batch);
    assert_eq!(batch.events().map(headers).collect::<Vec<_>>(), ["dc=la keep=3", "dc=ny", "dc=ny"]);
}

#[test]
fn uuids_are_random_and_of_version_4() {
    let (batch, _) = apply("type = uuid;;prefix = p-", Batch::from_bodies([""; 1000]));
    let ids: HashSet<_> = batch.events().map(|event| event.header("id").unwrap()).collect();
    assert_eq!(ids.len(), 1000);
    for id in ids {
        assert_eq!(
            uuid::Uuid::parse_str(id.strip_prefix("p-").unwrap()).unwrap().get_version_num(),
            4
        );
    }
}

#[test]
fn named_groups_need_no_serializers() {
    assert_headers(
        r"type = regex_extractor;;regex = (?<level>[A-Z]+)( \[(?<thread>\w+)])?",
        &[("WARN [main] x", "level=WARN thread=main"), ("INFO y", "level=INFO"), ("z", "")],
    );
    assert_refused("type = regex_extractor;;regex = (a)", "list a serializer for each group");
}

#[test]
fn an_event_whose_time_cannot_be_read_is_left_whole() {
    let settings = r"type = regex_extractor;;regex = (\w+) (\S+);;onFailure = keep;;serializers = a b
        serializers.a.name = level;;serializers.b.name = timestamp;;serializers.b.type = millis
        serializers.b.pattern = yyyy-MM-dd;;serializers.b.timeZone = GMT+1";
    assert_headers(
        settings,
        &[("INFO 1970-01-02", "level=INFO timestamp=82800000"), ("INFO 1970-13-02", "")],
    );
}

#[test]
fn replacing_leaves_all_other_bytes_alone() {
    let batch = Batch::from_bodies([&b"\xFF no match"[..], b"\xFF card=4111 \xFE", b"plain"]);
    let (batch, _) = apply(
        r"type = search_replace;;searchPattern = (?<key>card)=\d+;;replaceString = ${key}=*",
        batch,
    );
    let found: Vec<_> = batch.events().map(Event::body).collect();
    assert_eq!(found, [&b"\xFF no match"[..], b"\xFF card=* \xFE", b"plain"]);
}

#[test]
fn a_body_is_replaced_in_its_own_charset() {
    let settings = "type = search_replace;;searchPattern = 中;;replaceString = 文;;charset = ";
    let (batch, dead) =
        apply(&format!("{settings}GBK"), Batch::from_bodies([&b"a\xD6\xD0"[..], b"\xD6\xD0\xFF"]));
    assert_eq!((batch.event(0).body(), batch.len(), dead.len()), (&b"a\xCE\xC4"[..], 1, 1));
    let (batch, _) = apply(&format!("{settings}UTF-16LE"), Batch::from_bodies([b"a\0\x2D\x4E"]));
    assert_eq!(batch.event(0).body(), b"a\0\x87\x65");
}

#[test]
fn a_body_cannot_grow_without_bound() {
    let settings =
        format!("type = search_replace;;searchPattern = a;;replaceString = {}", "b".repeat(100));
    let (batch, dead) = apply(&settings, Batch::from_bodies(["a".repeat(5000), "a".to_owned()]));
    assert_eq!(bodies(&batch), ["b".repeat(100)]);
    assert!(dead[0].contains("64 times"));
}

#[test]
fn a_replacement_is_checked_before_any_event() {
    for (replacement, problem) in
        [("$2", "no group 2"), ("${who}", "no group called `who`"), ("5$", "names no group")]
    {
        assert_refused(
            &format!("type = search_replace;;searchPattern = (a);;replaceString = {replacement}"),
            problem,
        );
    }
}

#[test]
fn a_java_class_is_told_what_may_serve() {
    for (class, advice) in [
        ("com.example.ETLInterceptor$Builder", "`json_filter`"),
        ("com.example.TimestampInterceptor$Builder", "may serve: `event_time`"),
        ("com.example.LogTypeInterceptor$Builder", "may serve: `classify`"),
        ("com.example.NginxLogFormatInterceptor$Builder", "may serve: `access_log`"),
        ("com.example.FraudInterceptor$Builder", "see docs/plugins.md"),
        (
            "org.apache.flume.interceptor.HostInterceptor",
            "mean `org.apache.flume.interceptor.HostInterceptor$Builder`",
        ),
        ("timestmap", "did you mean `timestamp`"),
    ] {
        assert_refused(&format!("type = {class}"), advice);
    }
}
