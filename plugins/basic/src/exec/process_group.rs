//! A command's processes, kept together so that they can be ended together.

use std::io;
use std::process::Stdio;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

/// Its input is a pipe that only the agent holds, so `read` returns when the agent is gone.
const WATCHDOG: &str = "trap '' HUP INT TERM; read line; kill -s KILL 0";

/// A process group that is killed when this is dropped, or when the agent dies in any way.
pub struct ProcessGroup {
    id: Pid,
    /// The group's leader. While it is not waited for, no other group can get its id.
    _watchdog: Child,
}

impl ProcessGroup {
    pub fn new() -> Result<Self> {
        let watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("cannot run /bin/sh, which watches over the command")?;
        let id = watchdog.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        Ok(Self { id: id.context("the watchdog has no process id")?, _watchdog: watchdog })
    }

    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        command.process_group(self.id.as_raw_pid()).spawn()
    }

    pub fn signal(&self, signal: Signal) {
        _ = kill_process_group(self.id, signal);
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}
