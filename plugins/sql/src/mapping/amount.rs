//! Decimal numbers that add up exactly.

/// `digits` divided by 10 to the power of `scale`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Amount {
    digits: i128,
    scale: u32,
}

/// A power of ten with more digits would not fit.
const LARGEST_SCALE: u32 = 38;

impl Amount {
    /// Reads a number as JSON writes it, of up to 38 digits.
    #[inline]
    pub fn parse(text: &[u8]) -> Option<Self> {
        if let [digit @ b'0'..=b'9'] = text {
            return Some(Self { digits: (digit - b'0').into(), scale: 0 });
        }
        let text = str::from_utf8(text).ok()?;
        let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (sign, number) = number.strip_prefix('-').map_or((1, number), |rest| (-1, rest));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits = whole.chars().chain(fraction.chars()).try_fold(0_i128, |sum, digit| {
            sum.checked_mul(10)?.checked_add(digit.to_digit(10)?.into())
        })?;
        let scale = fraction.len() as i64 - i64::from(exponent.parse::<i32>().ok()?);
        let zeros = 10_i128.checked_pow(u32::try_from(-scale).unwrap_or(0))?;
        let amount = Self {
            digits: sign * digits.checked_mul(zeros)?,
            scale: scale.max(0).try_into().ok()?,
        };
        (!whole.is_empty() && amount.scale <= LARGEST_SCALE).then_some(amount)
    }

    /// Whether `text` is a number that is not whole.
    #[inline]
    pub fn has_fraction(text: &[u8]) -> bool {
        !text.iter().all(u8::is_ascii_digit)
            && Self::parse(text).is_some_and(|it| it.digits % 10_i128.pow(it.scale) != 0)
    }

    #[inline]
    pub fn checked_add(self, other: Self) -> Option<Self> {
        let scale = self.scale.max(other.scale);
        let scaled = |one: Self| one.digits.checked_mul(10_i128.pow(scale - one.scale));
        Some(Self { digits: scaled(self)?.checked_add(scaled(other)?)?, scale })
    }
}

impl std::fmt::Display for Amount {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (size, one) = (self.digits.unsigned_abs(), 10_u128.pow(self.scale));
        write!(out, "{}{}", if self.digits < 0 { "-" } else { "" }, size / one)?;
        match size % one {
            0 => Ok(()),
            fraction => write!(out, ".{fraction:0width$}", width = self.scale as usize),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(texts: &[&str]) -> Option<String> {
        let add = |sum: Amount, text: &&str| sum.checked_add(Amount::parse(text.as_bytes())?);
        texts.iter().try_fold(Amount::default(), add).map(|sum| sum.to_string())
    }

    #[test]
    fn sums_are_exact() {
        assert_eq!(sum(&["0.1", "0.2"]).unwrap(), "0.3");
        assert_eq!(sum(&["1", "-1.05"]).unwrap(), "-0.05");
        assert_eq!(sum(&["1e3", "25E-3", "1.5e+1"]).unwrap(), "1015.025");
        assert_eq!(sum(&["2.0", "9007199254740993"]).unwrap(), "9007199254740995");
    }

    #[test]
    fn what_is_no_number_or_too_long_is_refused() {
        for text in ["", "-", "x", "1,5", "1e", ".", "1e39", "1e-39", "1e-2147483648", "NaN"] {
            assert_eq!(sum(&[text]), None, "{text}");
        }
        assert_eq!(sum(&["1e38", "1e38"]), None);
    }
}
