//! A pipe to a program, which can tell afterwards how much of it the program read.

use std::io;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::io::{AsyncWrite, Interest};
use tokio::net::unix::pipe::Sender;
use tokio::process::ChildStdin;

/// A process that is ending closes its pipes one after another.
const CLOSING: Duration = Duration::from_secs(2);

pub(super) struct Writer(ChildStdin, Arc<AtomicU64>);

pub(super) struct Meter(Sender, Arc<AtomicU64>);

pub(super) fn metered(input: ChildStdin) -> io::Result<(Writer, Meter)> {
    let (pipe, written) =
        (Sender::from_owned_fd(input.as_fd().try_clone_to_owned()?)?, Arc::default());
    Ok((Writer(input, Arc::clone(&written)), Meter(pipe, written)))
}

impl Meter {
    pub fn written(&self) -> u64 {
        self.1.load(Ordering::Relaxed)
    }

    /// Whether the reader has gone for good, without a byte of what followed the first `mark`.
    pub async fn was_left_by(&self, mark: u64) -> bool {
        let has_gone = tokio::time::timeout(CLOSING, self.0.ready(Interest::ERROR)).await;
        matches!(has_gone, Ok(Ok(_)))
            && rustix::io::ioctl_fionread(&self.0)
                .is_ok_and(|unread| self.written() <= mark + unread)
    }
}

impl AsyncWrite for Writer {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let count = ready!(Pin::new(&mut self.0).poll_write(context, bytes))?;
        self.1.fetch_add(count as u64, Ordering::Relaxed);
        Poll::Ready(Ok(count))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
