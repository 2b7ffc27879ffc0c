//! The socket in an agent's state folder, by which its own user reaches it with no set-up.

use std::fs::{File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use flumen_engine::storage::{Disk, Storage};
use tokio::net::{UnixListener, UnixStream};

const NAME: &str = "monitor.sock";

/// The socket is removed when this is dropped.
pub struct Bound(PathBuf);

/// The caller must hold the folder's lock, since a socket that is there is replaced.
pub fn listen(state_dir: &Path) -> io::Result<(UnixListener, Bound)> {
    let path = state_dir.join(NAME);
    Disk.remove(&path)?;
    let listener = UnixListener::bind(short_path(&File::open(state_dir)?))?;
    std::fs::set_permissions(&path, Permissions::from_mode(0o600))?;
    Ok((listener, Bound(path)))
}

/// Whether the peer could read the agent's state anyway.
pub fn is_owner(stream: &UnixStream) -> bool {
    let owners = [0, rustix::process::geteuid().as_raw()];
    stream.peer_cred().is_ok_and(|peer| owners.contains(&peer.uid()))
}

pub async fn connect(state_dir: &Path) -> io::Result<UnixStream> {
    let folder = File::open(state_dir)?;
    UnixStream::connect(short_path(&folder)).await
}

/// A socket's path may have only 107 bytes, and a state folder's often has more.
fn short_path(folder: &File) -> String {
    format!("/proc/self/fd/{}/{NAME}", folder.as_raw_fd())
}

impl Drop for Bound {
    fn drop(&mut self) {
        _ = Disk.remove(&self.0);
    }
}
