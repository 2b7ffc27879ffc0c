use flumen_engine::config::{Check, Invalid, count};
use flumen_engine::plugin::{NewFile, PathManager, Plugin};

/// Names files `part-0001`, `part-0002` and so on.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Numbered {
    /// The fewest digits in a name.
    #[serde(default = "count::<4>")]
    digits: usize,
}

flumen_engine::register!(Numbered);

impl Plugin for Numbered {
    type Kind = dyn PathManager;
    const NAMES: &[&str] = &["numbered"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn PathManager>, Invalid> {
        if self.digits > 20 {
            return Err(check.error("digits", "it must be 20 or less"));
        }
        Ok(Box::new(self))
    }
}

impl PathManager for Numbered {
    fn name(&self, file: &NewFile) -> String {
        format!("part-{:01$}", file.number, self.digits)
    }
}
