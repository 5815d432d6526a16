use super::{Project, wait_for};
use pty_process::Size;
use pty_process::blocking::{Command, Pty};
use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

/// The binary on a real pseudo-terminal, whose screen an emulator keeps. Killed when dropped.
pub struct Terminal {
    child: Child,
    pty: Arc<Pty>,
    size: (u16, u16),
    written: Arc<Mutex<Vec<u8>>>,
    reader: Option<JoinHandle<()>>,
}

impl Terminal {
    pub fn start(project: &Project, (rows, columns): (u16, u16), args: &[&str]) -> Terminal {
        let (pty, far_end) = pty_process::blocking::open().unwrap();
        pty.resize(Size::new(rows, columns)).unwrap();
        let child = Command::new(env!("CARGO_BIN_EXE_lattice"))
            .args(args)
            .current_dir(project.path(""))
            .env_clear()
            .envs([("PATH", &*std::env::var("PATH").unwrap()), ("TERM", "xterm")])
            .envs(project.env.clone())
            .spawn(far_end)
            .unwrap();
        let (pty, written) = (Arc::new(pty), Arc::new(Mutex::new(Vec::new())));
        let (source, sink) = (pty.clone(), written.clone());
        let reader = std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = (&*source).read(&mut buffer) {
                sink.lock().unwrap().extend(&buffer[..count]);
            }
        });
        Terminal { child, pty, size: (rows, columns), written, reader: Some(reader) }
    }

    /// All that it wrote, escapes included.
    pub fn raw(&self) -> String {
        String::from_utf8_lossy(&self.written.lock().unwrap()).into_owned()
    }

    fn emulated(&self) -> vt100::Parser {
        let [rows, columns] = [self.size.0, self.size.1].map(|size| size.try_into().unwrap());
        let mut emulator = vt100::Parser::new(rows, columns, 0);
        emulator.process(&self.written.lock().unwrap());
        emulator
    }

    pub fn screen(&self) -> String {
        self.emulated().screen().contents()
    }

    pub fn has_wrapped(&self) -> bool {
        let emulator = self.emulated();
        (0..self.size.0).any(|row| emulator.screen().row_wrapped(row))
    }

    /// The screen, once it holds `text`.
    #[track_caller]
    pub fn shows(&self, text: &str) -> String {
        wait_for(text, || Some(self.screen()).filter(|screen| screen.contains(text)))
    }

    pub fn press(&self, keys: &str) {
        (&*self.pty).write_all(keys.as_bytes()).unwrap();
    }

    /// The last screen.
    #[track_caller]
    pub fn expect(&mut self, code: i32) -> String {
        let status = wait_for("the command to end", || self.child.try_wait().unwrap());
        self.reader.take().unwrap().join().unwrap();
        assert_eq!(status.code(), Some(code));
        self.screen()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        if std::thread::panicking() {
            eprintln!("--- the screen:\n{}", self.screen());
        }
    }
}
