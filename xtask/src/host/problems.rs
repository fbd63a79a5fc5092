//! Checks that go on after the first failure, so that the user learns of all of them in one run.

use anyhow::{Result, bail};

use crate::ui;

/// Each problem says what is wrong, and on a further line what to do.
#[derive(Default)]
pub struct Problems(Vec<String>);

impl Problems {
    /// Notes a problem. One that is known in the same words counts once.
    pub fn add(&mut self, problem: impl Into<String>) {
        let problem = problem.into();
        if !self.0.contains(&problem) {
            self.0.push(problem);
        }
    }

    /// Gives the value of a check that passed, or notes why it failed.
    pub fn check<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.add(format!("{error:#}"))).ok()
    }

    pub fn into_list(self) -> Vec<String> {
        self.0
    }

    /// Fails with every problem, if there is any.
    pub fn into_result(self) -> Result<()> {
        // After an interrupt, checks fail for no fault of the user's.
        super::interrupt::check()?;
        match &self.0[..] {
            [] => Ok(()),
            [only] => bail!("{only}"),
            several => {
                let list: String =
                    several.iter().map(|problem| format!("\n- {}", ui::hanging(problem))).collect();
                bail!("there are {} problems{list}", several.len())
            }
        }
    }
}
