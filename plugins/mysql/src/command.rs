//! `flumen binlog`.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{CommandFactory, FromArgMatches, Parser};
use flumen_engine::cli::Command;
use flumen_engine::lines::OneLine;
use flumen_engine::time::Clock;

use crate::binlog::file::LogFile;
use crate::binlog::folder;
use crate::decoder::{Checkpoint, Decoder, Options, Step, Stop};
use crate::feed::Fed;
use crate::format::Format;
use crate::gtid::GtidSet;
use crate::pointer::{Pointer, Start, parse_position, parse_time};
use crate::schema::Schemas;
use crate::tables::{TablePattern, Tables};

/// Print the changes in MySQL or MariaDB binlog files as JSON lines
#[derive(Parser)]
#[command(name = "binlog")]
struct Arguments {
    /// The files, oldest first, or their folder. A file may be gzipped, and - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The shape of the events
    #[arg(long, value_enum, default_value = "json")]
    format: Format,
    /// Only these tables, such as 'shop.*,crm.order_?'
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    tables: Vec<TablePattern>,
    /// Not these tables
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    exclude_tables: Vec<TablePattern>,
    /// Whether DDL is printed [default: true, but false with debezium]
    #[arg(long, value_name = "BOOL")]
    include_ddl: Option<bool>,
    /// Begin with the transaction here. With no file, it is in the first
    #[arg(long, value_name = "[FILE:]POSITION", group = "start")]
    start_position: Option<String>,
    /// Begin with the transactions that are not in this set
    #[arg(long, value_name = "GTIDS", group = "start")]
    start_gtids: Option<GtidSet>,
    /// Begin with the first commit at or after this time, which is local unless it has a zone
    #[arg(long, alias = "start-datetime", value_name = "TIME", value_parser = parse_time, group = "start")]
    start_time: Option<i64>,
    /// End before the first transaction at or after here. With no file, it is in the last
    #[arg(long, value_name = "[FILE:]POSITION")]
    stop_position: Option<String>,
    /// End before the first commit at or after this time
    #[arg(long, alias = "stop-datetime", value_name = "TIME", value_parser = parse_time)]
    stop_time: Option<i64>,
}

flumen_engine::inventory::submit!(Command {
    definition: Arguments::command,
    run: |matches| run(Arguments::from_arg_matches(matches)?),
});

fn run(arguments: Arguments) -> Result<()> {
    let mut paths = Vec::new();
    for path in arguments.files {
        if path.is_dir() {
            let names = folder::list(&path, None)?;
            ensure!(
                !names.is_empty(),
                "{} has no log with a name such as binlog.000001",
                path.display()
            );
            paths.extend(names.iter().map(|name| path.join(name)));
        } else {
            paths.push(path);
        }
    }
    let names: Vec<_> = paths.iter().map(|path| name_of(path)).collect();
    let place = |text: Option<String>, usual: &str| {
        text.map(|text| place_in(&names, &text, usual)).transpose()
    };
    let start = place(arguments.start_position, &names[0])?
        .map(|(file, position)| Start::Position { file, position })
        .or(arguments.start_gtids.map(Start::After))
        .or(arguments.start_time.map(Start::Time));
    let stop_position = place(arguments.stop_position, &names[names.len() - 1])?;
    let last =
        stop_position.as_ref().and_then(|(file, _)| names.iter().rposition(|name| name == file));
    paths.truncate(last.map_or(paths.len(), |last| last + 1));
    let options = Options {
        tables: Tables { included: arguments.tables, excluded: arguments.exclude_tables },
        format: arguments.format,
        includes_ddl: arguments.include_ddl.unwrap_or(arguments.format != Format::Debezium),
        requires_rows: false,
        name: "flumen".to_owned(),
        scratch_folder: std::env::temp_dir(),
        stop: Stop { position: stop_position, time: arguments.stop_time },
    };
    let pointer = Pointer { start: start.unwrap_or_default(), ..Pointer::default() };
    let from = Checkpoint { pointer, ..Checkpoint::default() };
    let (sender, steps) = mpsc::sync_channel(2);
    let out = Box::new(move |step| sender.send(step).map_err(|_| anyhow!("the output is closed")));
    let decoder = Decoder::new(options, from, Schemas::default(), Clock::default(), out);
    let printer = std::thread::spawn(|| print(steps));
    let decoded = decode(decoder, &paths);
    printer.join().map_err(|_| anyhow!("printing failed"))??;
    decoded
}

fn name_of(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.strip_suffix(".gz").unwrap_or(&name).to_owned()
}

fn place_in(names: &[String], text: &str, usual: &str) -> Result<(String, u64)> {
    let (file, position) = match text.parse() {
        Ok(position) => (usual.to_owned(), position),
        Err(_) => parse_position(text).map_err(anyhow::Error::msg)?,
    };
    ensure!(names.contains(&file), "{file} is not among the files");
    Ok((file, position))
}

/// A transaction is read twice if it is large, so what cannot be is first copied.
fn open(path: &Path) -> io::Result<File> {
    let mut input: Box<dyn io::Read> = if path == "-" {
        Box::new(io::stdin())
    } else if path.extension().is_some_and(|extension| extension == "gz") {
        Box::new(flate2::read::MultiGzDecoder::new(File::open(path)?))
    } else if path.metadata()?.is_file() {
        return File::open(path);
    } else {
        Box::new(File::open(path)?)
    };
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut input, &mut copy)?;
    Ok(copy)
}

fn decode(mut decoder: Decoder, paths: &[PathBuf]) -> Result<()> {
    let mut expected: Option<String> = None;
    for path in paths {
        let name = name_of(path);
        if let Some(expected) = expected.filter(|expected| *expected != name) {
            warn(&format!("{name} is not {expected}, so the DDL before it is not used"));
            decoder.take(Fed::Gap)?;
        }
        expected = folder::name_after(&name);
        let file = open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let log = LogFile::open(file, &name)?;
        let mut log =
            log.with_context(|| format!("{} is too short to be a binlog file", path.display()))?;
        decoder.take(Fed::File { name: log.name.clone(), position: log.position() })?;
        while let Some(events) = log.read()? {
            decoder.take(Fed::Stored(events))?;
            if decoder.has_stopped {
                return Ok(());
            }
        }
        if log.unread()? > 0 {
            warn(&format!(
                "{}:{}: the file ends inside a transaction, which is left out",
                log.name,
                log.position()
            ));
        }
    }
    decoder.take(Fed::CaughtUp)
}

fn print(steps: Receiver<Step>) -> io::Result<()> {
    let (mut out, mut told) = (io::stdout().lock(), HashSet::new());
    for step in steps {
        match step {
            Step::Changes { batch, .. } => out.write_all(&batch.as_lines().unwrap_or_default())?,
            Step::Uncaptured { problem, .. } => warn(&problem),
            Step::Problem(problem) if told.insert(problem.clone()) => warn(&problem),
            Step::Problem(_) | Step::Anchor(_) | Step::CaughtUp => {}
        }
    }
    out.flush()
}

fn warn(problem: &str) {
    _ = writeln!(io::stderr(), "flumen: {}", OneLine(problem));
}
