//! Avro's binary encoding of numbers, strings, arrays and maps.

/// Why bytes are not the Avro data that they should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed(pub(crate) &'static str);

impl std::fmt::Display for Malformed {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "malformed Avro data: {}", self.0)
    }
}

impl std::error::Error for Malformed {}

const SHORT: Malformed = Malformed("it ends too early");

/// Appends a length, a count or an index.
#[inline]
pub(crate) fn put_count(out: &mut Vec<u8>, count: usize) {
    let mut zigzag = (count as u64) << 1;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

/// Appends a `bytes` or a `string`.
#[inline]
pub(crate) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_count(out, bytes.len());
    out.extend_from_slice(bytes);
}

/// Appends a map of bytes.
pub(crate) fn put_map(out: &mut Vec<u8>, entries: &[(&str, &[u8])]) {
    if !entries.is_empty() {
        put_count(out, entries.len());
    }
    for (name, value) in entries {
        put_bytes(out, name.as_bytes());
        put_bytes(out, value);
    }
    put_count(out, 0);
}

/// Reads values from the front of the bytes that it holds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn long(&mut self) -> Result<i64, Malformed> {
        let mut zigzag = 0u64;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first().ok_or(SHORT)?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(Malformed("a number is too long"))
    }

    #[inline]
    pub fn fixed(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..length).ok_or(SHORT)
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.long()?.try_into().map_err(|_| Malformed("a length is negative"))?;
        self.fixed(length)
    }

    /// Checks that nothing is left.
    pub fn end(self) -> Result<(), Malformed> {
        if self.0.is_empty() { Ok(()) } else { Err(Malformed("bytes follow its end")) }
    }

    /// Whether a union of null and one other type holds the other.
    pub fn is_present(&mut self) -> Result<bool, Malformed> {
        match self.long()? {
            index @ (0 | 1) => Ok(index == 1),
            _ => Err(Malformed("a union has no such branch")),
        }
    }

    /// Reads a map of bytes, and returns the value of `key` in it.
    pub fn find_in_map(&mut self, key: &str) -> Result<Option<&'a [u8]>, Malformed> {
        let mut found = None;
        self.items(|entry| {
            let (name, value) = (entry.bytes()?, entry.bytes()?);
            found = if name == key.as_bytes() { Some(value) } else { found };
            Ok(())
        })?;
        Ok(found)
    }

    /// Calls `item` to read each item of an array or entry of a map. It must take at least a byte.
    #[inline]
    pub fn items(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        loop {
            let count = self.long()?;
            match count {
                0 => return Ok(()),
                // The block's size follows, for readers that skip it.
                ..0 => drop(self.long()?),
                1.. => {}
            }
            for _ in 0..count.unsigned_abs() {
                item(self)?;
            }
        }
    }
}
