//! Running a command with what xshell lacks: a time limit, and an end to its whole process tree.
//!
//! Commands are written with xshell's `cmd!` and handed to [`read`], [`output`], [`ask`] or [`stream`].
//! A command's *process tree* is the program and everything that it starts.

use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::interrupt;
use super::os::ProcessTree;

/// The time limit for a program that should answer at once.
pub const SHORT: Duration = Duration::from_secs(120);
/// How long a program that we stop early gets to remove its own temporary files.
const GRACE: Duration = Duration::from_secs(2);
/// How long in all we wait for output after a program has ended.
const LAST_WAIT: Duration = Duration::from_secs(2);
const LONGEST_LINE: usize = 1 << 20;
const QUEUED_LINES: usize = 64;
const MOST_OUTPUT: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Clone, Copy)]
pub enum Ending {
    Exited(ExitStatus),
    TimedOut(Duration),
}

impl Ending {
    pub fn succeeded(self) -> bool {
        matches!(self, Self::Exited(status) if status.success())
    }

    /// `None` if it did not end by itself.
    pub fn code(self) -> Option<i32> {
        if let Self::Exited(status) = self { status.code() } else { None }
    }
}

impl std::fmt::Display for Ending {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Exited(status) => write!(f, "ended with {status}"),
            Self::TimedOut(limit) => write!(f, "timed out after {} s", limit.as_secs()),
        }
    }
}

/// Runs a command and passes on each line that it prints, line end included.
/// However it ends, every process that it started has ended too.
pub fn stream(
    command: impl Into<Command>,
    limit: Duration,
    on_line: &mut dyn FnMut(Stream, &[u8]) -> Result<()>,
) -> Result<Ending> {
    supervise(command.into(), Stdio::null(), Pieces::Lines, limit, on_line)
}

/// How a program's output is passed on.
#[derive(Clone, Copy)]
enum Pieces {
    Lines,
    AsRead,
}

fn supervise(
    mut command: Command,
    input: Stdio,
    pieces: Pieces,
    limit: Duration,
    on_line: &mut dyn FnMut(Stream, &[u8]) -> Result<()>,
) -> Result<Ending> {
    interrupt::check()?;
    let program = command.get_program().to_string_lossy().into_owned();
    command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped());
    let (mut tree, stdout, stderr) =
        ProcessTree::spawn(command).with_context(|| format!("cannot start `{program}`"))?;
    let (sender, lines) = mpsc::sync_channel(QUEUED_LINES);
    forward(Box::new(stdout), Stream::Stdout, pieces, sender.clone())?;
    forward(Box::new(stderr), Stream::Stderr, pieces, sender)?;

    let start = Instant::now();
    let mut pause = Duration::from_micros(50);
    let ending = loop {
        match lines.recv_timeout(interrupt::POLL) {
            Ok((stream, line)) => on_line(stream, &line)?,
            Err(RecvTimeoutError::Timeout) => {}
            // Mostly the process is about to end, so look again soon. But it may have closed its
            // pipes and gone on, so look less and less often.
            Err(RecvTimeoutError::Disconnected) => {
                std::thread::sleep(pause);
                pause = (pause * 2).min(interrupt::POLL);
            }
        }
        if let Some(status) = tree.try_wait()? {
            break Ending::Exited(status);
        }
        if interrupt::check().is_err() || start.elapsed() >= limit {
            tree.ask_to_end(GRACE);
            break Ending::TimedOut(limit);
        }
    };
    drop(tree);
    interrupt::check()?;
    // Take what is still in the queue and the pipes. A server that has left the tree may hold them
    // open and go on writing, so both the wait and the amount are bounded.
    let mut patience = LAST_WAIT;
    let mut room = (QUEUED_LINES + 4) * LONGEST_LINE;
    while room > 0 {
        let asked = Instant::now();
        let Ok((stream, line)) = lines.recv_timeout(patience) else { break };
        patience = patience.saturating_sub(asked.elapsed());
        room = room.saturating_sub(line.len());
        on_line(stream, &line)?;
    }
    Ok(ending)
}

/// Sends each piece of a pipe to `lines`, from a thread of its own.
fn forward(
    pipe: Box<dyn Read + Send>,
    stream: Stream,
    pieces: Pieces,
    lines: SyncSender<(Stream, Vec<u8>)>,
) -> Result<()> {
    std::thread::Builder::new().spawn(move || {
        let mut pipe = BufReader::new(pipe);
        loop {
            let mut line = Vec::new();
            let read = match pieces {
                Pieces::Lines => {
                    pipe.by_ref().take(LONGEST_LINE as u64).read_until(b'\n', &mut line)
                }
                Pieces::AsRead => pipe
                    .fill_buf()
                    .and_then(|mut ready| ready.read_to_end(&mut line))
                    .inspect(|length| pipe.consume(*length)),
            };
            if !matches!(read, Ok(1..)) || lines.send((stream, line)).is_err() {
                return;
            }
        }
    })?;
    Ok(())
}

pub struct Output {
    pub ending: Ending,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command and keeps what it prints, whether it succeeds or not.
pub fn output(command: impl Into<Command>, limit: Duration) -> Result<Output> {
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let ending = stream(command, limit, &mut |stream, line| {
        let kept = if stream == Stream::Stdout { &mut stdout } else { &mut stderr };
        ensure!(kept.len() < MOST_OUTPUT, "a program printed more than 64 MiB");
        kept.extend(line);
        Ok(())
    })?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ok(Output { ending, stdout: text(&stdout), stderr: text(&stderr) })
}

/// The output of a short command. Its failure carries the command, its status and what it printed.
pub fn read(command: impl Into<Command>) -> Result<String> {
    let command = command.into();
    let line = display(&command);
    let output = output(command, SHORT)?;
    if !output.ending.succeeded() {
        let message = format!("`{line}` {}\n{}", output.ending, output.stderr.trim());
        bail!("{}", message.trim_end());
    }
    Ok(output.stdout.trim_end().to_string())
}

/// What a command has printed, as bytes.
pub struct Answer {
    pub ending: Ending,
    pub stdout: Vec<u8>,
    pub stderr: String,
    command: String,
}

impl Answer {
    /// Its stdout. It fails as [`read`] does.
    pub fn success(self) -> Result<Vec<u8>> {
        let Self { ending, stdout, stderr, command } = self;
        ensure!(ending.succeeded(), "`{command}` {ending}\n{}", stderr.trim());
        Ok(stdout)
    }
}

/// Runs a command that is given `input`.
pub fn ask(command: impl Into<Command>, input: &[u8], limit: Duration) -> Result<Answer> {
    let command = command.into();
    let line = display(&command);
    let mut file = tempfile::tempfile().context("cannot make a temporary file")?;
    file.write_all(input)?;
    file.rewind()?;
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let ending = supervise(command, file.into(), Pieces::AsRead, limit, &mut |stream, piece| {
        let kept = if stream == Stream::Stdout { &mut stdout } else { &mut stderr };
        kept.extend_from_slice(piece);
        Ok(())
    })?;
    Ok(Answer { ending, stdout, stderr: String::from_utf8_lossy(&stderr).into(), command: line })
}

/// The program and its arguments.
pub fn words(command: &Command) -> Vec<String> {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(|word| word.to_string_lossy().into_owned()).collect()
}

/// A command as one would type it.
pub fn display(command: &Command) -> String {
    words(command).iter().map(|word| super::os::quote(word)).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg_attr(windows, ignore = "it starts head(1)")]
    fn output_that_is_still_queued_when_a_program_ends_is_passed_on() {
        let (mut command, mut bytes) = (Command::new("head"), 0);
        command.args(["-c", "30000000", "/dev/zero"]);
        let mut slow_reader = |_, line: &[u8]| {
            std::thread::sleep(Duration::from_millis(if bytes == 0 { 500 } else { 0 }));
            bytes += line.len();
            Ok(())
        };
        assert!(stream(command, SHORT, &mut slow_reader).unwrap().succeeded());
        assert_eq!(bytes, 30_000_000);
    }
}
