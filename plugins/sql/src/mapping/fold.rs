//! Making one row of all that have the same key.

use std::collections::HashMap;

use flumen_engine::Result;

use super::amount::Amount;
use crate::database::{Database, Refused, Shape};
use crate::value::{Cells, Value};

/// Writes `rows`. Of those with one key, the amounts are added up, and the last sets the rest.
pub async fn write(database: &mut Database, shape: &Shape, rows: &[Value<'_>]) -> Result<()> {
    if shape.key == 0 {
        return database.insert(shape, rows).await;
    }
    let plain = shape.columns.len() - shape.sums;
    let (mut groups, mut sums) = (Vec::<(&[Value<'_>], usize)>::new(), Vec::new());
    let mut known = HashMap::new();
    for row in rows.chunks(shape.columns.len()).rev() {
        let first_sum = *known.entry(&row[..shape.key]).or_insert_with(|| {
            groups.push((&row[..plain], sums.len()));
            sums.resize(sums.len() + shape.sums, Amount::default());
            sums.len() - shape.sums
        });
        for (sum, amount) in sums[first_sum..].iter_mut().zip(&row[plain..]) {
            let added = Amount::parse(amount.bytes()).and_then(|amount| sum.checked_add(amount));
            let problem =
                || Refused(format!("the amount for {} is not a number", shape.table.name));
            *sum = added.ok_or_else(problem)?;
        }
    }
    if plain == shape.key {
        // Agents that count the same keys then take their locks in the same order.
        groups.sort_unstable();
    } else {
        // Keys that differ here may be one to the database, so the latest must come last.
        groups.reverse();
    }
    let mut totals = Cells::default();
    sums.iter().for_each(|sum| totals.push_number(sum));
    let totals = totals.values();
    let folded =
        groups.iter().flat_map(|(row, first)| row.iter().chain(&totals[*first..][..shape.sums]));
    let folded: Vec<_> = folded.copied().collect();
    database.insert(shape, &folded).await
}
