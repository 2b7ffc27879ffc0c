//! `flumen components`, and the reference page that it generates.

use std::io::{Write, stdout};

use anyhow::{Result, ensure};

use crate::config::did_you_mean;
use crate::plugin::{Registration, Setting, registrations};

#[derive(clap::Args)]
pub struct Arguments {
    /// A type, such as taildir or file_roll
    #[arg(value_name = "TYPE")]
    name: Option<String>,
    /// Print the whole reference as Markdown
    #[arg(long, conflicts_with = "name")]
    markdown: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let out = &mut stdout().lock();
    let Some(name) = &arguments.name else {
        return if arguments.markdown { reference(out) } else { list(out) };
    };
    let chosen: Vec<_> = registrations().iter().filter(|plugin| plugin.is_called(name)).collect();
    let names = registrations().iter().map(|plugin| plugin.name());
    ensure!(
        !chosen.is_empty(),
        "there is no component called `{name}`{}",
        did_you_mean(name, names)
    );
    chosen.into_iter().try_for_each(|plugin| describe(plugin, out))
}

fn by_kind() -> impl Iterator<Item = (String, &'static [&'static Registration])> {
    registrations().chunk_by(|one, other| one.kind == other.kind).map(|plugins| {
        let mut letters = plugins[0].kind.chars();
        (
            letters
                .next()
                .into_iter()
                .flat_map(char::to_uppercase)
                .chain(letters)
                .chain(['s'])
                .collect(),
            plugins,
        )
    })
}

fn list(out: &mut impl Write) -> Result<()> {
    for (title, plugins) in by_kind() {
        writeln!(out, "{title}")?;
        for plugin in plugins {
            writeln!(
                out,
                "  {:<22}{}",
                plugin.name(),
                plugin.description().lines().next().unwrap_or_default()
            )?;
        }
    }
    Ok(())
}

fn describe(plugin: &Registration, out: &mut impl Write) -> Result<()> {
    writeln!(out, "{} ({})\n\n{}\n", plugin.name(), plugin.kind, plugin.description())?;
    for Setting { key, required, default, meaning } in plugin.settings() {
        let default = default
            .map_or(if required { " (required)" } else { "" }.to_owned(), |default| {
                format!(" = {default}")
            });
        writeln!(out, "  {key}{default}\n      {}", meaning.replace("\n\n", " "))?;
    }
    Ok(write!(out, "{}", footnotes(plugin))?)
}

fn footnotes(plugin: &Registration) -> String {
    let notes = [
        ("Also called", plugin.names.get(1..).unwrap_or_default()),
        ("Accepted from Flume configs, with no effect:", plugin.ignored),
    ];
    notes
        .iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(title, names)| format!("\n{title} `{}`.\n", names.join("`, `")))
        .collect()
}

fn reference(out: &mut impl Write) -> Result<()> {
    writeln!(out, "# Components\n\nThis page is the output of `flumen components --markdown`.")?;
    for (title, plugins) in by_kind() {
        writeln!(out, "\n## {title}")?;
        for plugin in plugins {
            writeln!(out, "\n### {}\n\n{}", plugin.name(), plugin.description())?;
            for (index, Setting { key, required, default, meaning }) in
                plugin.settings().into_iter().enumerate()
            {
                if index == 0 {
                    writeln!(out, "\n| Setting | Default | Meaning |\n| --- | --- | --- |")?;
                }
                let default = default
                    .map_or(if required { "required" } else { "" }.to_owned(), |default| {
                        format!("`{default}`")
                    });
                writeln!(
                    out,
                    "| `{key}` | {} | {} |",
                    default.replace('|', "\\|"),
                    meaning.replace("\n\n", " ").replace('|', "\\|")
                )?;
            }
            write!(out, "{}", footnotes(plugin))?;
        }
    }
    Ok(())
}
