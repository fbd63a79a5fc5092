//! The progress bar of long work. It is drawn on a terminal only, and not under `NO_COLOR`.

use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

const TEMPLATE: &str = "{prefix:>12.cyan.bold} [{bar:25}] {pos}/{len} {elapsed} {wide_msg}";

static BARS: LazyLock<MultiProgress> = LazyLock::new(|| {
    let is_drawn = io::stderr().is_terminal()
        && anstream::AutoStream::choice(&io::stderr()) != anstream::ColorChoice::Never;
    let target = if is_drawn { ProgressDrawTarget::stderr() } else { ProgressDrawTarget::hidden() };
    MultiProgress::with_draw_target(target)
});

/// The bar goes away on drop.
pub struct Progress(ProgressBar);

impl Progress {
    /// `verb` is one word, such as `Merging`.
    pub fn start(verb: &'static str, steps: usize) -> Self {
        let style = ProgressStyle::with_template(TEMPLATE).unwrap_or(ProgressStyle::default_bar());
        let bar = ProgressBar::with_draw_target(Some(steps as u64), ProgressDrawTarget::hidden())
            .with_style(style.progress_chars("=> "))
            .with_prefix(verb)
            .with_finish(ProgressFinish::AndClear);
        let bar = BARS.add(bar);
        if !BARS.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        Self(bar)
    }

    /// Counts one step as done.
    pub fn advance(&self) {
        self.0.inc(1);
    }

    /// For work whose steps another program counts.
    pub fn reach(&self, done: u64, steps: u64) {
        self.0.set_length(steps);
        self.0.set_position(done);
    }

    /// Says what is being worked on: beside the bar or, where none is drawn, as a plain line.
    pub fn tell(&self, message: impl Display) {
        if BARS.is_hidden() {
            super::note(message);
        } else {
            self.0.set_message(super::printable(message.to_string().trim()));
        }
    }
}

pub fn with_bars_hidden(print: impl FnOnce()) {
    BARS.suspend(print);
}
