//! A process's output, whose end doesn't depend on all who hold the pipe closing it.
//!
//! macOS can't make a pipe close-on-exec in one step, so a child that another thread starts just then holds it too, for
//! as long as it lives. So does a job that a hook sent to the background.

use std::os::fd::AsFd;

use tokio::io::{AsyncRead, AsyncReadExt, BufReader, Take};

pub struct Pipe<R> {
    pub reader: BufReader<Take<R>>,
}

impl<R: AsyncRead + AsFd> Pipe<R> {
    pub fn new(pipe: R) -> Self {
        Self {
            reader: BufReader::new(pipe.take(u64::MAX)),
        }
    }

    /// For when the process has exited: the output ends after what has been written by now.
    pub fn end_here(&mut self) {
        let pipe = self.reader.get_mut();
        let unread = rustix::io::ioctl_fionread(pipe.get_ref()).unwrap_or(0);
        pipe.set_limit(unread.min(pipe.limit()));
    }
}
