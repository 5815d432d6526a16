//! Runs a program so that it cannot outlive its step, or Lattice.

use crate::failure::Code;
use crate::limits;
use crate::run::{CallError, Trouble};
use rustix::process::{Pid, Signal, kill_process_group};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::sync::Semaphore;

/// Each holds a few open files, and has a guard process.
static RUNNING: Semaphore = Semaphore::const_new(512);
/// Far more than is shown, so that a secret is scrubbed before any cut can split it.
const ERROR_BYTES_KEPT: usize = 64 << 10;

/// A process group, led by a shell that waits on a pipe from Lattice. However Lattice ends, the
/// pipe closes and the shell kills the group.
pub(super) struct Group(Child);

impl Group {
    pub fn new() -> std::io::Result<Group> {
        let mut guard = Command::new("/bin/sh");
        guard
            .args(["-c", "trap '' HUP INT TERM; read _; kill -s KILL 0"])
            .env_clear()
            .process_group(0);
        guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Group)
    }

    pub fn id(&self) -> i32 {
        self.0.id().expect("the guard is never waited for") as i32
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // The guard has not been reaped, so the id is still this group's.
        let _ = Pid::from_raw(self.id()).map(|group| kill_process_group(group, Signal::KILL));
    }
}

/// A path is relative to the project folder, and a bare name is looked up on the PATH.
pub(super) fn program(name: &str, project: &std::path::Path) -> Command {
    Command::new(if name.contains('/') { project.join(name) } else { name.into() })
}

pub(super) struct Finished {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr_end: Vec<u8>,
}

/// Dropping the future kills the program and all that it started.
pub(super) async fn run(
    mut command: Command,
    stdin: &[u8],
    timeout: crate::config::Duration,
) -> Result<Finished, CallError> {
    let _turn = RUNNING.acquire().await;
    let program = command.as_std().get_program().to_string_lossy().into_owned();
    let cannot_start = |error| {
        Code::CommandFailed
            .because(format!("cannot start `{}`: {error}", crate::text::excerpt(&program, 200)))
    };
    let lost = |error: std::io::Error| {
        Trouble::CutOff
            .with(Code::CommandFailed.because(format!("lost touch with the command: {error}")))
    };
    let group = Group::new().map_err(cannot_start)?;
    command
        .process_group(group.id())
        .kill_on_drop(true)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().map_err(cannot_start)?;
    let (Some(mut input), Some(output), Some(mut errors)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        unreachable!("all three are piped")
    };

    let (mut stdout, mut stderr_end, mut status) = (Vec::new(), Vec::new(), None);
    let write = async move {
        // A command need not read its input.
        let _ = input.write_all(stdin).await;
        drop(input);
        std::future::pending().await
    };
    let read_output = async {
        output
            .take(limits::OUTPUT_BYTES as u64 + 1)
            .read_to_end(&mut stdout)
            .await
            .map_err(lost)?;
        limits::check_output(stdout.len()).map_err(|failure| Trouble::Stopped.with(failure))
    };
    let read_errors = async {
        while errors.read_buf(&mut stderr_end).await.map_err(lost)? > 0 {
            stderr_end.drain(..stderr_end.len().saturating_sub(ERROR_BYTES_KEPT));
        }
        Ok(())
    };
    let (exited, has_exited) = tokio::sync::oneshot::channel();
    let wait = async {
        let timed_out = |_| {
            Trouble::CutOff.with(
                Code::Timeout
                    .because(format!("the command passed its `call_timeout` of {timeout}")),
            )
        };
        status = Some(
            tokio::time::timeout(timeout.into(), child.wait())
                .await
                .map_err(timed_out)?
                .map_err(lost)?,
        );
        // Whatever it left running would hold the pipes open.
        drop(group);
        let _ = exited.send(());
        Ok(())
    };
    // So would something that left the group, and that is not waited for.
    let escaped = async {
        let _ = has_exited.await;
        tokio::time::sleep(Duration::from_secs(1)).await;
    };
    tokio::select! {
        biased;
        all = async { tokio::try_join!(read_output, read_errors, wait) } => drop(all?),
        () = escaped => {}
        () = write => {}
    }
    Ok(Finished { status: status.expect("both ways out follow the exit"), stdout, stderr_end })
}
