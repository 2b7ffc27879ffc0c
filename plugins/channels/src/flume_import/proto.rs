//! As much of Protocol Buffers as Flume's files use. Every failure is `None`.

/// A message, whose fields are all of fixed width or have a length.
#[derive(Clone, Copy)]
pub struct Message<'a>(&'a [u8]);

impl<'a> Message<'a> {
    /// Takes a message that follows its length from the front of `bytes`.
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        Self::new(take_delimited(bytes)?)
    }

    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        let mut rest = bytes;
        while !rest.is_empty() {
            take_field(&mut rest)?;
        }
        Some(Self(bytes))
    }

    /// Each value of the field `number`.
    pub fn all(mut self, number: u64) -> impl Iterator<Item = &'a [u8]> {
        let fields = std::iter::from_fn(move || take_field(&mut self.0));
        fields.filter_map(move |(own, value)| (own == number).then_some(value))
    }

    pub fn bytes(self, number: u64) -> Option<&'a [u8]> {
        self.all(number).next()
    }

    pub fn fixed32(self, number: u64) -> Option<u32> {
        Some(u32::from_le_bytes(self.bytes(number)?.try_into().ok()?))
    }

    pub fn fixed64(self, number: u64) -> Option<u64> {
        Some(u64::from_le_bytes(self.bytes(number)?.try_into().ok()?))
    }
}

fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<(u64, &'a [u8])> {
    let key = take_varint(bytes)?;
    let value = match key & 7 {
        1 => bytes.split_off(..8),
        2 => take_delimited(bytes),
        5 => bytes.split_off(..4),
        _ => None,
    };
    Some((key >> 3, value?))
}

fn take_delimited<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_varint(bytes)?.try_into().ok()?;
    bytes.split_off(..length)
}

fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
