use anyhow::{Result, anyhow, bail};

/// What is left of an event. Reading past its end is an error.
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a>(pub &'a [u8]);

#[cold]
fn too_short() -> anyhow::Error {
    anyhow!("it ends in the middle of a field")
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn take(&mut self, length: u64) -> Result<&'a [u8]> {
        self.0.split_off(..usize::try_from(length).unwrap_or(usize::MAX)).ok_or_else(too_short)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk().ok_or_else(too_short)?;
        self.0 = rest;
        Ok(*first)
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.array::<1>()?[0])
    }

    /// A little-endian number of up to 8 bytes.
    #[inline]
    pub fn uint(&mut self, width: u8) -> Result<u64> {
        if let (Some(word), 1..=8) = (self.0.first_chunk(), width) {
            self.0 = &self.0[usize::from(width)..];
            return Ok(u64::from_le_bytes(*word) & u64::MAX >> (64 - 8 * width));
        }
        Ok(self.take(width.into())?.iter().rfold(0, |sum, byte| sum << 8 | u64::from(*byte)))
    }

    /// A big-endian number of up to 8 bytes.
    #[inline]
    pub fn big_endian(&mut self, width: u8) -> Result<u64> {
        Ok(self.take(width.into())?.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
    }

    /// The protocol's length-encoded number.
    #[inline]
    pub fn packed(&mut self) -> Result<u64> {
        match self.byte()? {
            small @ 0..=250 => Ok(small.into()),
            252 => self.uint(2),
            253 => self.uint(3),
            254 => self.uint(8),
            other => bail!("{other} does not begin a number"),
        }
    }

    /// Bytes that follow their length, which is [`packed`](Self::packed).
    #[inline]
    pub fn packed_bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.packed()?;
        self.take(length)
    }

    /// Bytes that follow their length, which takes `width` bytes.
    #[inline]
    pub fn counted(&mut self, width: u8) -> Result<&'a [u8]> {
        let length = self.uint(width)?;
        self.take(length)
    }

    /// A number of MySQL 8.3's serialization, whose low one-bits count its further bytes.
    pub fn varlen(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let more = first.trailing_ones() as u8;
        let rest = self.uint(more)?;
        Ok(if more == 8 { rest } else { (rest << 8 | u64::from(first)) >> (more + 1) })
    }
}
