//! Where an agent's state lives when the command line does not say.
//!
//! Nearly every config calls its agent `a1`, so the folder is named from the config's path too.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::storage::{Access, Disk, Storage};

const OWNER_FILE: &str = "agent.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Owner {
    version: u32,
    agent: String,
    config: String,
}

#[derive(clap::Args)]
pub struct StateArguments {
    /// The folder for positions, channels and dead letters [default: one for this agent and config
    /// under $XDG_STATE_HOME/flumen]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

impl StateArguments {
    pub fn locate(&self, agent: &str, config: &Path) -> Result<PathBuf> {
        if let Some(folder) = &self.state_dir {
            return Ok(folder.clone());
        }
        let home = state_home().context("there is no home folder; give --state-dir")?;
        let digest = xxhash_rust::xxh3::xxh3_64(identify(config)?.as_os_str().as_bytes());
        Ok(home.join(format!("{}-{:012x}", agent.replace('/', "%2F"), digest >> 16)))
    }

    /// Locates the folder, and creates it unless that would abandon a moved config's state.
    pub fn prepare(&self, agent: &str, config: &Path) -> Result<PathBuf> {
        let (storage, folder): (&dyn Storage, _) = (&Disk, self.locate(agent, config)?);
        if self.state_dir.is_some() {
            return Ok(folder);
        }
        if !folder.exists() {
            for other in storage.list(crate::storage::folder_of(&folder))? {
                if let Some(owner) = read_owner(&other)
                    && owner.agent == agent
                    && !Path::new(&owner.config).exists()
                    && holds_positions_or_events(&other)
                {
                    bail!(
                        "agent {agent} has positions or events from the config {0}, which is gone.\n  \
                         To go on from them:  mv '{1}' '{2}'\n  To discard them:     rm -r '{1}'\n  \
                         To leave them alone: mkdir '{2}'",
                        owner.config,
                        other.display(),
                        folder.display()
                    );
                }
            }
        }
        let config = identify(config)?.to_string_lossy().into_owned();
        if read_owner(&folder).is_none_or(|owner| owner.config != config) {
            storage.create_dirs(&folder, Access::Private)?;
            storage.write_atomically(
                &folder.join(OWNER_FILE),
                &serde_json::to_vec(&Owner { version: VERSION, agent: agent.to_owned(), config })?,
            )?;
        }
        Ok(folder)
    }
}

/// The folder that holds the state folders of this user's agents, unless they are given others.
pub fn state_home() -> Option<PathBuf> {
    let stated =
        std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|home| home.is_absolute());
    Some(stated.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("flumen"))
}

/// The config's absolute path. Links stay as they are, since deployments switch their targets.
fn identify(config: &Path) -> Result<PathBuf> {
    let mut path = PathBuf::new();
    for part in std::path::absolute(config)?.components() {
        if part == std::path::Component::ParentDir {
            path.pop();
        } else {
            path.push(part);
        }
    }
    Ok(path)
}

fn read_owner(folder: &Path) -> Option<Owner> {
    serde_json::from_slice(&std::fs::read(folder.join(OWNER_FILE)).ok()?).ok()
}

fn holds_positions_or_events(folder: &Path) -> bool {
    let entries = |folder: &Path| Disk.list(folder).unwrap_or_default();
    let has_segments = |queue: &PathBuf| {
        entries(queue).iter().any(|file| file.extension().is_some_and(|end| end == "seg"))
    };
    !entries(&folder.join("sources")).is_empty()
        || entries(&folder.join("channels")).iter().any(has_segments)
}
