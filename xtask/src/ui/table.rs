//! Tables of left-aligned columns, two blanks apart. Nothing here prints.

use super::words::one_line;

/// The width of a terminal, for what can be made to fit.
pub const WIDTH: usize = 100;
const GAP: usize = 2;

pub fn table(header: &[&str], rows: &[Vec<String>]) -> String {
    fitted_table(header, rows, &[])
}

/// The `flexible` columns are narrowed until the table fits. A cell that is then too long runs on,
/// and its row continues below it. In the last column it is broken at its commas.
pub fn fitted_table(header: &[&str], rows: &[Vec<String>], flexible: &[usize]) -> String {
    // A cell may hold a name from a file, which must not break its row.
    let mut lines = vec![Vec::from_iter(header.iter().map(|cell| cell.to_string()))];
    lines.extend(rows.iter().map(|row| Vec::from_iter(row.iter().map(|cell| one_line(cell)))));
    let mut widths = vec![0; header.len()];
    for line in &lines {
        widths.iter_mut().zip(line).for_each(|(width, cell)| *width = length(cell).max(*width));
    }
    flexible.iter().for_each(|&column| widths[column] = widths[column].min(WIDTH));
    while widths.iter().sum::<usize>() + GAP * (widths.len() - 1) > WIDTH {
        let narrowable = flexible.iter().filter(|&&column| widths[column] > header[column].len());
        let Some(&widest) = narrowable.max_by_key(|&&column| widths[column]) else { break };
        widths[widest] -= 1;
    }
    let limit = if flexible.is_empty() { usize::MAX } else { WIDTH };
    lines.iter().map(|line| row(line, &widths, limit)).collect()
}

fn row(cells: &[String], widths: &[usize], limit: usize) -> String {
    let mut lines = vec![String::new()];
    let mut start = 0;
    for (column, (cell, width)) in cells.iter().zip(widths).enumerate() {
        let is_last = column + 1 == widths.len();
        let pieces = if is_last { cell.split_inclusive(", ").collect() } else { vec![&**cell] };
        for (at, piece) in pieces.into_iter().enumerate() {
            let used = lines.last().map_or(0, |line| length(line));
            let is_full = match at {
                0 => used > 0 && used + GAP > start,
                _ => used + length(piece.trim_end()) > limit,
            };
            if is_full {
                lines.push(String::new());
            }
            append(&mut lines, start, piece, limit);
        }
        start += width + GAP;
    }
    lines.iter().map(|line| format!("{}\n", line.trim_end_matches(' '))).collect()
}

/// Writes no further left than `start`, and goes on in the next line at `limit`.
fn append(lines: &mut Vec<String>, start: usize, text: &str, limit: usize) {
    let mut line = lines.pop().unwrap_or_default();
    let mut used = length(&line).max(start);
    line += &" ".repeat(used - length(&line));
    for c in text.chars() {
        if used >= limit && used > start && c != ' ' {
            lines.push(std::mem::replace(&mut line, " ".repeat(start)));
            used = start;
        }
        line.push(c);
        used += 1;
    }
    lines.push(line);
}

fn length(text: &str) -> usize {
    text.chars().count()
}
