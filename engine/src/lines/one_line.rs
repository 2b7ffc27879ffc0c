use std::fmt::{self, Display, Write};

/// Text with escapes for all that could end a line or drive a terminal.
pub struct OneLine<'a>(pub &'a str);

impl Display for OneLine<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|letter| {
            if letter.is_control() || matches!(letter, '\u{2028}' | '\u{2029}') {
                letter.escape_default().fmt(out)
            } else {
                out.write_char(letter)
            }
        })
    }
}
