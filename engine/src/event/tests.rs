use std::collections::BTreeMap;

use super::*;

type Model = Vec<(BTreeMap<String, String>, Vec<u8>)>;

fn plain(batch: &Batch) -> Model {
    let plain_event = |event: Event| {
        let headers: BTreeMap<_, _> =
            event.headers().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        assert_eq!(headers.len(), event.headers().count(), "a header is listed twice");
        assert!(headers.iter().all(|(name, value)| event.header(name) == Some(value)));
        (headers, event.body().to_vec())
    };
    batch.events().map(plain_event).collect()
}

fn edit_both(
    rng: &mut fastrand::Rng,
    batch: &mut Batch,
    model: &mut Model,
    name: &str,
    value: &str,
) {
    let mut before = std::mem::take(model).into_iter();
    let mut refused = Vec::new();
    let refusals = batch.edit(|event| {
        let (mut headers, mut body) = before.next().unwrap();
        assert_eq!(event.header(name), headers.get(name).map(String::as_str));
        match rng.u8(..20) {
            0 => return Verdict::Drop,
            1 => {
                event.set_body(|out| out.push(b'!'));
                refused.push((headers, body));
                return Verdict::Refuse("no".into());
            }
            2..6 => {
                event.set_header(name, value);
                headers.insert(name.into(), value.into());
            }
            6..9 => {
                event.remove_header(name);
                headers.remove(name);
            }
            9 => {
                event.set_body(|out| out.extend(value.bytes()));
                body = value.into();
            }
            _ => {}
        }
        model.push((headers, body));
        Verdict::Keep
    });
    assert_eq!(refusals.iter().flat_map(|(batch, _)| plain(batch)).collect::<Model>(), refused);
}

#[test]
fn random_edits_match_a_list_of_plain_events_and_survive_storing() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut batch = Batch::from_bodies((0..20).map(|n| "x\n".repeat(n * n)));
        let mut model = plain(&batch);
        for step in 0..12 {
            let (copy, copy_model) = (batch.clone(), model.clone());
            let (name, value) = (["a", "bé", ""][rng.usize(..3)], step.to_string());
            match rng.u8(..6) {
                0 => {
                    batch.set_header(name, &value);
                    model
                        .iter_mut()
                        .for_each(|event| drop(event.0.insert(name.into(), value.clone())));
                }
                1 => {
                    batch.set_header_if_absent(name, &value);
                    model
                        .iter_mut()
                        .for_each(|event| _ = event.0.entry(name.into()).or_insert(value.clone()));
                }
                2 => {
                    batch.remove_header(name);
                    model.iter_mut().for_each(|event| drop(event.0.remove(name)));
                }
                _ => edit_both(&mut rng, &mut batch, &mut model, name, &value),
            }
            assert_eq!(plain(&batch), model, "seed {seed}");
            assert_eq!(plain(&copy), copy_model, "a clone changed, seed {seed}");
        }
        let mut payload = Vec::new();
        codec::encode_head(&batch, &mut payload);
        batch.write_lines(&mut payload);
        assert_eq!(
            plain(&codec::decode(&payload.clone().into(), batch.len()).unwrap().0),
            model,
            "seed {seed}"
        );

        for _ in 0..20 {
            let mut damaged = payload.clone();
            damaged[rng.usize(..payload.len().min(80))] = rng.u8(..);
            if let Some((decoded, _)) = codec::decode(&damaged.into(), batch.len()) {
                assert!(
                    decoded.events().map(|event| event.body().len()).sum::<usize>() < payload.len()
                );
            }
        }
    }
}

#[test]
fn lines_are_lent_only_while_no_event_is_missing() {
    let mut batch = Batch::from_bodies(["a", "b", "c"]);
    assert_eq!(batch.slice(1..3).as_lines().unwrap(), "b\nc\n");
    batch.retain(|event| event.body() != b"b");
    assert_eq!(batch.as_lines(), None);
}

#[test]
fn an_unusable_timestamp_falls_back_to_the_intake_time() {
    let mut batch = Batch::from_bodies(["a"]);
    batch.set_received(77);
    for (stated, time) in [
        ("1704164645678", 1_704_164_645_678),
        ("soon", 77),
        ("0", 77),
        ("-5", 77),
        ("9999999999999999", 77),
    ] {
        batch.set_header("timestamp", stated);
        assert_eq!(batch.event(0).time(), time);
    }
}

#[test]
fn a_builder_shares_headers_without_changing_any_event() {
    use std::collections::BTreeMap;

    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut builder = BatchBuilder::default();
        let mut expected: Vec<BTreeMap<&str, &str>> = Vec::new();
        for _ in 0..8 {
            let mut headers = vec![("a", "1"), ("b", ["1", "2"][random.usize(..2)]), ("c", "")];
            headers.retain(|_| random.u8(..8) > 0);
            random.shuffle(&mut headers);
            expected.push(match random.u8(..10) {
                0 => {
                    builder.push(b"").header("b", "3");
                    [("b", "3")].into()
                }
                1..4 => {
                    builder.push_with_same_headers(|_| {}).header("d", "4");
                    expected.last().cloned().into_iter().flatten().chain([("d", "4")]).collect()
                }
                _ => {
                    builder.push_with_headers(headers.iter().copied(), |_| {});
                    headers.into_iter().collect()
                }
            });
        }
        let batch = builder.finish();
        let built: Vec<BTreeMap<_, _>> =
            batch.events().map(|event| event.headers().collect()).collect();
        assert_eq!(built, expected, "seed {seed}");
    }
    let mut builder = BatchBuilder::default();
    (0..3).for_each(|_| _ = builder.push_with_headers([("a", "1")].into_iter(), |_| {}));
    assert!(builder.finish().has_uniform_headers());
}
