//! A line on the terminal that says what a long run is doing.

use std::io::{IsTerminal, stderr};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::output::say;

/// A run that is shorter shows nothing.
const PATIENCE: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);
const CLEAR_LINE: &str = "\r\x1b[K";

/// Shows the line until it is dropped.
pub(crate) struct Progress(Option<(Sender<&'static str>, JoinHandle<()>)>);

impl Progress {
    /// It stays silent unless `is_wanted` and standard error is a terminal.
    pub(crate) fn start(is_wanted: bool) -> Self {
        if !is_wanted || !stderr().is_terminal() {
            return Self(None);
        }
        let (sender, stages) = mpsc::channel();
        let painter = thread::spawn(move || {
            let start = Instant::now();
            let mut stage = "";
            let mut is_shown = false;
            loop {
                match stages.recv_timeout(TICK) {
                    Ok(next) => stage = next,
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => break,
                }
                if start.elapsed() > PATIENCE {
                    say(format_args!(
                        "{CLEAR_LINE}[{:.1} s] {stage}",
                        start.elapsed().as_secs_f64()
                    ));
                    is_shown = true;
                }
            }
            if is_shown {
                say(CLEAR_LINE);
            }
        });
        Self(Some((sender, painter)))
    }

    pub(crate) fn show(&self, stage: &'static str) {
        if let Some((sender, _)) = &self.0 {
            _ = sender.send(stage);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((sender, painter)) = self.0.take() {
            drop(sender);
            _ = painter.join();
        }
    }
}
