//! Times that are written as one number.

/// Seconds, milliseconds, microseconds or nanoseconds, told apart by their size. That holds from
/// September 2001 to 2286, and no other number is taken for a time.
#[inline]
pub fn since_1970(text: &[u8]) -> Option<i64> {
    let text = str::from_utf8(text.trim_ascii()).ok()?;
    // Integers are exact. A float is rounded to a microsecond before the rest is cut.
    let (number, thousandths) = match text.parse::<i64>() {
        Ok(whole) => (whole, 0),
        Err(_) => {
            let number: f64 = text.parse().ok()?;
            (number as i64, (number.fract() * 1e6).round() as i64 / 1000)
        }
    };
    match number.checked_ilog10()? + 1 {
        10 => Some(number * 1000 + thousandths),
        13 => Some(number),
        16 => Some(number / 1000),
        19 if number < i64::MAX => Some(number / 1_000_000),
        _ => None,
    }
}
