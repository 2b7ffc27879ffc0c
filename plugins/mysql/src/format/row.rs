//! One row's values, found but not yet read.

use anyhow::{Context, Result, ensure};

use super::plan::{Field, Plan};
use crate::binlog::events::{Operation, Rows};
use crate::binlog::value::{self, Extent, Scratch, Type, Value};
use crate::binlog::{Reader, json};

/// A column in a row's image. The numbers are where its bytes begin and end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell {
    Absent,
    Null,
    Stored(u32, u32),
    /// What changed in a JSON document.
    Edits(u32, u32),
    Selected(u32, u32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Old,
    New,
}

/// The cells of the row before and after a change.
#[derive(Debug, Default)]
pub struct Cells([Vec<Cell>; 2]);

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub plan: &'a Plan,
    pub operation: Operation,
    bytes: &'a [u8],
    cells: &'a Cells,
}

#[inline]
fn bit(bits: &[u8], index: usize) -> bool {
    bits.get(index / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1)
}

/// The bounds in `all` of `value`, which was last taken from `rest`.
#[inline]
fn bounds(all: &[u8], rest: &Reader<'_>, value: &[u8]) -> (u32, u32) {
    let end = all.len() - rest.0.len();
    ((end - value.len()) as u32, end as u32)
}

impl Cells {
    /// Finds the next row of an event in `rest`, which is the end of `rows.images`.
    pub fn logged<'a>(
        &'a mut self,
        plan: &'a Plan,
        rows: &Rows<'a>,
        rest: &mut Reader<'_>,
    ) -> Result<Row<'a>> {
        let [old, new] = &mut self.0;
        let first = if rows.operation == Operation::Insert { &mut *new } else { &mut *old };
        split(plan, rows.present[0], rows.images, rest, first)?;
        if rows.operation == Operation::Update {
            let is_json = |index: &usize| matches!(plan.fields[*index].codec.kind, Type::Json(_));
            let documents = (0..plan.fields.len()).filter(is_json);
            let has_edits = rows.is_partial && rest.packed()? & 1 == 1;
            let edited = rest.take(if has_edits {
                documents.clone().count().div_ceil(8) as u64
            } else {
                0
            })?;
            split(plan, rows.present[1], rows.images, rest, new)?;
            for (place, index) in documents.take(8 * edited.len()).enumerate() {
                if let (true, Cell::Stored(start, end)) = (bit(edited, place), new[index]) {
                    new[index] = if start == end { Cell::Absent } else { Cell::Edits(start, end) };
                }
            }
            // What an update leaves out of the new row, it has not changed.
            for (new, old) in new.iter_mut().zip(old).filter(|(new, _)| **new == Cell::Absent) {
                *new = *old;
            }
        }
        Ok(Row { plan, operation: rows.operation, bytes: rows.images, cells: self })
    }

    /// Finds the next row of the text protocol in `rest`, which is the end of `bytes`.
    pub fn selected<'a>(
        &'a mut self,
        plan: &'a Plan,
        bytes: &'a [u8],
        rest: &mut Reader<'_>,
    ) -> Result<Row<'a>> {
        let new = &mut self.0[Side::New as usize];
        new.clear();
        for _ in &plan.fields {
            new.push(if rest.0.first() == Some(&251) {
                rest.byte().map(|_| Cell::Null)?
            } else {
                let value = rest.packed_bytes()?;
                let (start, end) = bounds(bytes, rest, value);
                Cell::Selected(start, end)
            });
        }
        Ok(Row { plan, operation: Operation::Insert, bytes, cells: self })
    }
}

fn split(
    plan: &Plan,
    present: &[u8],
    all: &[u8],
    rest: &mut Reader<'_>,
    cells: &mut Vec<Cell>,
) -> Result<()> {
    let spare = (present.len() * 8).checked_sub(plan.fields.len()).filter(|spare| *spare < 8);
    let spare = spare.context("the rows do not have the columns of their table map")?;
    let unused = present.last().map_or(0, |last| u16::from(*last) >> (8 - spare));
    let count = present.iter().map(|byte| byte.count_ones()).sum::<u32>() - unused.count_ones();
    let (nulls, mut place) = (rest.take(count.div_ceil(8).into())?, 0);
    ensure!(u32::try_from(all.len()).is_ok(), "the rows take more than 4 GiB");
    cells.clear();
    for (index, field) in plan.fields.iter().enumerate() {
        if !bit(present, index) {
            cells.push(Cell::Absent);
            continue;
        }
        place += 1;
        if bit(nulls, place - 1) {
            cells.push(Cell::Null);
            continue;
        }
        let value = match field.extent {
            Extent::Fixed(length) => rest.take(length.into())?,
            Extent::Counted(width) => rest.counted(width)?,
        };
        let (start, end) = bounds(all, rest, value);
        cells.push(Cell::Stored(start, end));
    }
    Ok(())
}

impl<'a> Row<'a> {
    /// The image that says what the row is about.
    pub fn main_side(&self) -> Side {
        if self.operation == Operation::Delete { Side::Old } else { Side::New }
    }

    #[inline]
    fn cell(&self, side: Side, index: usize) -> Cell {
        self.cells.0[side as usize][index]
    }

    #[inline]
    fn part(&self, start: u32, end: u32) -> &'a [u8] {
        &self.bytes[start as usize..end as usize]
    }

    /// Whether an update has changed a column whose old value is known.
    #[inline]
    pub fn has_changed(&self, index: usize) -> bool {
        match (self.cell(Side::Old, index), self.cell(Side::New, index)) {
            (Cell::Absent, _) | (Cell::Null, Cell::Null) => false,
            // Most values are too short to be worth a call.
            (Cell::Stored(a, b), Cell::Stored(c, d)) if b - a <= 8 => {
                self.part(a, b).iter().ne(self.part(c, d))
            }
            (Cell::Stored(a, b), Cell::Stored(c, d)) => self.part(a, b) != self.part(c, d),
            _ => true,
        }
    }

    /// Calls `write` for each of these columns that the image has.
    #[inline]
    pub fn each(
        &self,
        side: Side,
        columns: impl Iterator<Item = usize>,
        scratch: &mut Scratch,
        mut write: impl FnMut(&Field, Value<'_>),
    ) -> Result<()> {
        for index in columns {
            let field = &self.plan.fields[index];
            let value = match self.cell(side, index) {
                Cell::Absent => continue,
                Cell::Null => Ok(Value::Null),
                Cell::Stored(start, end) => field.codec.stored(self.part(start, end), scratch),
                Cell::Selected(start, end) => field.codec.selected(self.part(start, end)),
                Cell::Edits(start, end) => {
                    self.edited(index, self.part(start, end), &mut scratch.text)
                }
            };
            write(field, value.with_context(|| format!("column {}", field.name))?);
        }
        Ok(())
    }

    fn edited<'s>(&self, index: usize, edits: &[u8], out: &'s mut Vec<u8>) -> Result<Value<'s>> {
        out.clear();
        if let Cell::Stored(start, end) = self.cell(Side::Old, index) {
            json::write(self.part(start, end), edits, out)?;
            value::text(out)
        } else {
            json::write_edits(edits, out)?;
            Ok(Value::Edits(out))
        }
    }

    /// Appends these columns as an object, with each value as `write` has it.
    #[inline]
    pub fn object(
        &self,
        side: Side,
        columns: impl Iterator<Item = usize>,
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
        write: impl Fn(&Field, Value<'_>, &mut Vec<u8>),
    ) -> Result<()> {
        let start = out.len();
        self.each(side, columns, scratch, |field, value| {
            field.label.write(out);
            write(field, value, out);
        })?;
        super::text::close_object(start, out);
        Ok(())
    }

    pub fn columns(&self) -> std::ops::Range<usize> {
        0..self.plan.visible
    }

    pub fn changed_columns(&self) -> impl Iterator<Item = usize> {
        self.columns().filter(|index| self.has_changed(*index))
    }
}
