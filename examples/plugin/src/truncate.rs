use flumen_engine::config::{ByteSize, Check, Invalid};
use flumen_engine::plugin::{Interceptor, Plugin};
use flumen_engine::{Batch, Refusals, Verdict};

/// Cuts long bodies, and notes their former length in the header `length`.
#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Truncate {
    /// The longest body, such as `4KiB`.
    max_length: ByteSize,
}

flumen_engine::register!(Truncate);

impl Plugin for Truncate {
    type Kind = dyn Interceptor;
    const NAMES: &[&str] = &["truncate"];

    fn build(self, _: &mut Check<'_>) -> Result<Box<dyn Interceptor>, Invalid> {
        Ok(Box::new(self))
    }
}

impl Interceptor for Truncate {
    fn intercept(&self, batch: &mut Batch) -> Refusals {
        let longest = self.max_length.0 as usize;
        batch.edit(|event| {
            let body = event.body();
            if body.len() > longest {
                event.set_header("length", &body.len().to_string());
                event.set_body(|out| out.extend_from_slice(&body[..longest]));
            }
            Verdict::Keep
        })
    }
}

#[cfg(test)]
mod tests {
    use flumen_engine::testkit::{bodies, build};

    use super::*;

    #[test]
    fn only_long_bodies_are_cut() {
        let truncate = build::<dyn Interceptor>("type = truncate\nmaxLength = 3").unwrap();
        let mut batch = Batch::from_bodies(["one", "three"]);
        assert!(truncate.intercept(&mut batch).is_empty());
        assert_eq!(bodies(&batch), ["one", "thr"]);
        assert_eq!(batch.event(1).header("length"), Some("5"));
    }
}
