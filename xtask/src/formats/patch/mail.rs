//! The prose of a patch that `git format-patch` wrote.

use super::MAIL_DATE;

/// Its parts in their order. Together they are the whole prose.
pub struct Mail<'a> {
    /// Up to `Subject: `.
    start: &'a str,
    /// Such as `[PATCH 2/7] `.
    tag: &'a str,
    /// It may be folded over several lines.
    subject: &'a str,
    more_headers: &'a str,
    body: &'a str,
    /// From the line `---` on.
    end: &'a str,
}

impl<'a> Mail<'a> {
    pub fn parse(prose: &'a str) -> Option<Self> {
        // A cover letter may stand before it.
        let from = prose.rfind(MAIL_DATE).unwrap_or(0);
        let mut subjects = prose[from..].match_indices("Subject: ").map(|(at, _)| from + at);
        let line = subjects.find(|at| *at == 0 || prose[..*at].ends_with('\n'))?;
        let (start, rest) = prose.split_at(line + "Subject: ".len());
        let tag_length = rest.strip_prefix('[').and_then(|tag| tag.lines().next()?.find("] "));
        let (tag, rest) = rest.split_at(tag_length.map_or(0, |length| length + "[] ".len()));
        let mut line_ends = rest.match_indices('\n').map(|(at, _)| at);
        let subject_end = line_ends.find(|at| !rest[at + 1..].starts_with([' ', '\t']))?;
        let (subject, rest) = rest.split_at(subject_end);
        let (rest, end) = rest.split_at(rest.find("\n---\n").unwrap_or(rest.len()));
        let (more_headers, body) = rest.split_at(rest.find("\n\n").unwrap_or(rest.len()));
        Some(Self { start, tag, subject, more_headers: more_headers.trim_end(), body, end })
    }

    /// Its place in its series: the 2 of `[PATCH v3 2/7]`.
    pub fn number(&self) -> Option<u32> {
        self.tag.rsplit_once('/')?.0.rsplit([' ', '[']).next()?.parse().ok()
    }

    pub fn words(&self) -> String {
        format!("{}{}", self.subject.replace('\n', ""), self.body)
    }

    pub fn with_words(&self, words: &str) -> String {
        let Self { start, tag, more_headers, .. } = self;
        let (subject, body) = words.split_once('\n').unwrap_or((words, ""));
        let body = format!("\n\n{}", body.trim());
        let body = if body.trim().is_empty() { "\n" } else { &body };
        let end = if self.end.is_empty() { "\n\n" } else { self.end };
        format!("{start}{tag}{subject}{more_headers}{body}{end}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_words_leave_the_rest_of_a_mail_alone() {
        let mail = |subject: &str, body: &str| {
            format!(
                "From: x\nSubject: [PATCH v2 3/12] {subject}\nMIME-Version: 1.0\n\n{body}---\n a | 1 +\n\n"
            )
        };
        let folded = mail("Long\n subject", "Why.\n");
        let parsed = Mail::parse(&folded).unwrap();
        assert_eq!((parsed.number(), &*parsed.words()), (Some(3), "Long subject\n\nWhy."));
        assert_eq!(parsed.with_words("New\n\nBecause."), mail("New", "Because.\n"));
        assert_eq!(parsed.with_words("New"), mail("New", ""));
    }
}
