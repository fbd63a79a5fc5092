//! The results of checks that go on after the first problem.

use anyhow::{Result, bail};
use serde::Serialize;

use crate::ui;

#[derive(Default, Serialize)]
pub struct Findings {
    /// Each says what is wrong, and on a further line what to do.
    pub problems: Vec<String>,
    /// What only may matter.
    pub warnings: Vec<String>,
}

impl Findings {
    /// Notes a failure, so that the other checks can still run.
    pub fn check<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.problems.push(format!("{error:#}"))).ok()
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        self.warnings.push(warning.into());
    }

    pub fn extend(&mut self, other: Self) {
        self.problems.extend(other.problems);
        self.warnings.extend(other.warnings);
    }

    /// Prints the warnings and returns them, or fails with every problem.
    pub fn settle(self) -> Result<Vec<String>> {
        self.warnings.iter().for_each(ui::warn);
        match &self.problems[..] {
            [] => Ok(self.warnings),
            [only] => bail!("{only}"),
            several => {
                let list: String =
                    several.iter().map(|problem| format!("\n- {}", ui::hanging(problem))).collect();
                bail!("there are {} problems{list}", several.len())
            }
        }
    }
}
