use super::*;

fn format(charset: &str, max_length: usize, multiline: &str) -> LineFormat {
    let multiline = crate::testkit::checked(multiline, |check| {
        check.settings::<MultilineSettings>()?.build(check)
    })
    .unwrap();
    LineFormat { charset: charset.to_owned().try_into().unwrap(), max_length, multiline }
}

/// The body, end offset and mark of each event, when the input arrives `step` bytes at a time.
fn events(format: &LineFormat, input: &[u8], step: usize) -> Vec<(Vec<u8>, u64, bool)> {
    let (mut events, mut start) = (Vec::new(), 0);
    for (end, flush) in
        (0..input.len()).step_by(step).map(|end| (end, false)).chain([(input.len(), true)])
    {
        let (batch, taken) = format.split(Bytes::copy_from_slice(&input[start..end]), flush);
        events.extend(batch.events().map(|event| {
            (
                event.body().to_vec(),
                start as u64 + event.offset(),
                event.header(CONTINUES_HEADER).is_some(),
            )
        }));
        start += taken;
    }
    assert_eq!(start, input.len());
    events
}

fn bodies(format: &LineFormat, input: &[u8]) -> Vec<String> {
    events(format, input, 3)
        .into_iter()
        .map(|(body, ..)| String::from_utf8(body).unwrap())
        .collect()
}

#[test]
fn lines_lose_their_ends_and_nothing_else() {
    let found = events(&format("UTF-8", 100, ""), b"a\r\n\nb\rc\n\xff\xfe\nlast", 100);
    let expected: [(&[u8], u64); 5] =
        [(b"a", 3), (b"", 4), (b"b\rc", 8), (b"\xff\xfe", 11), (b"last", 15)];
    assert_eq!(found, expected.map(|(body, offset)| (body.to_vec(), offset, false)));
}

#[test]
fn utf16_splits_on_code_units() {
    let input: Vec<u8> = "上Ċ\r\n\u{a00}Ā\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(bodies(&format("UTF-16LE", 100, ""), &input), ["上Ċ", "\u{a00}Ā"]);
}

#[test]
fn an_overlong_line_is_split_between_characters() {
    let text = "a日志日志日志日志";
    assert_eq!(
        bodies(&format("GBK", 8, ""), &encoding_rs::GBK.encode(text).0),
        ["a日志日", "志日志日", "志"]
    );
    assert_eq!(bodies(&format("UTF-8", 11, ""), text.as_bytes()), ["a日志日", "志日志", "日志"]);
    let marks = |input: &[u8]| {
        events(&format("UTF-8", 8, ""), input, 1)
            .into_iter()
            .map(|event| event.2)
            .collect::<Vec<_>>()
    };
    assert_eq!(marks(b"12345678\r\n123456789\nx\n"), [false, true, false, false]);
}

#[test]
fn a_stack_trace_is_one_event() {
    let trace = "10:00 ERROR failed\njava.lang.IllegalStateException: no\n\tat a.B.c(B.java:1)\nCaused by: java.io.IOException\n\t... 12 more";
    let input = format!("09:59 INFO up\n{trace}\n10:01 INFO on\n").replace('\n', "\r\n");
    for rule in ["multiline = java", r"multiline.start = ^\d\d:"] {
        assert_eq!(
            bodies(&format("UTF-8", 1000, rule), input.as_bytes()),
            ["09:59 INFO up", trace, "10:01 INFO on"]
        );
    }
}

#[test]
fn events_do_not_depend_on_how_the_input_was_read() {
    for seed in 0..400 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let text: String = (0..rng.usize(..200))
            .map(|_| ["\n", "\r\n", " ", "a", "bcd", "上", "😀"][rng.usize(..7)])
            .collect();
        let (charset, input) = match seed % 3 {
            0 => ("UTF-16BE", text.encode_utf16().flat_map(u16::to_be_bytes).collect()),
            1 => ("GB18030", encoding_rs::GB18030.encode(&text).0.into_owned()),
            _ => ("UTF-8", text.clone().into_bytes()),
        };
        let format = format(charset, rng.usize(8..40), ["", "multiline = java"][rng.usize(..2)]);
        let whole = events(&format, &input, 10_000);
        assert_eq!(events(&format, &input, rng.usize(1..9)), whole, "seed {seed}");
        let kept: Vec<u8> =
            whole.into_iter().flat_map(|event| event.0).filter(|byte| *byte != b'\n').collect();
        assert_eq!(kept, text.replace(['\r', '\n'], "").into_bytes(), "seed {seed}");
    }
}
