use super::{Batch, Row};

/// One event of a [`Batch`].
#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub(super) batch: &'a Batch,
    pub(super) row: Row,
}

impl<'a> Event<'a> {
    /// The body.
    #[inline]
    pub fn body(self) -> &'a [u8] {
        &self.batch.data[self.row.body()]
    }

    /// The value of the header `name`.
    #[inline]
    pub fn header(self, name: &str) -> Option<&'a str> {
        match self.batch.own.list(self.row.headers).find(|(own, _)| *own == name) {
            Some((_, value)) => value,
            None => self
                .batch
                .shared
                .iter()
                .find(|(shared, _)| shared == name)
                .map(|(_, value)| value.as_str()),
        }
    }

    /// Every header once, as name and value.
    #[inline]
    pub fn headers(self) -> impl Iterator<Item = (&'a str, &'a str)> + Clone {
        let own = self.batch.own.list(self.row.headers);
        let overriding = own.clone();
        let shared = self.batch.shared.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        shared
            .filter(move |(name, _)| overriding.clone().all(|(own, _)| own != *name))
            .chain(own.filter_map(|(name, value)| Some((name, value?))))
    }

    /// The position just after the event in its [`Origin`](super::Origin)'s stream.
    #[inline]
    pub fn offset(self) -> u64 {
        self.batch.origin.map_or(0, |origin| origin.base) + u64::from(self.row.offset)
    }

    /// When it was taken in, in milliseconds since 1970.
    pub fn received(self) -> i64 {
        self.batch.received
    }

    /// The `timestamp` header, if it holds milliseconds from 1970 to 9999; else the intake time.
    pub fn time(self) -> i64 {
        const YEAR_10000: i64 = 253_402_300_800_000;
        let stated = self.header("timestamp").and_then(|text| text.trim().parse().ok());
        stated.filter(|millis| (1..YEAR_10000).contains(millis)).unwrap_or(self.batch.received)
    }
}

impl std::fmt::Debug for Event<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_map().entries(self.headers()).finish()?;
        write!(out, " {}", self.body().escape_ascii())
    }
}
