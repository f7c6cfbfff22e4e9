//! A Markdown table that also reads well in a terminal.

use std::fmt::{self, Display, Formatter};

/// The first column names the row, and the others hold figures.
pub struct Table {
    header: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(header: &[&str]) -> Self {
        Self { header: header.iter().map(|&it| it.to_owned()).collect(), rows: Vec::new() }
    }

    pub fn push(&mut self, row: Vec<String>) {
        assert_eq!(row.len(), self.header.len(), "a cell for each column");
        self.rows.push(row);
    }
}

/// With a blank line before it, or as nothing if there are no rows.
impl Display for Table {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if self.rows.is_empty() {
            return Ok(());
        }
        let width = |column: usize| {
            let cells = self.rows.iter().chain([&self.header]).map(|row| &row[column]);
            cells.map(|cell| cell.chars().count()).fold(3, usize::max)
        };
        let widths: Vec<_> = (0..self.header.len()).map(width).collect();
        let mut rule: Vec<_> = widths.iter().map(|width| "-".repeat(width - 1) + ":").collect();
        rule[0] = "-".repeat(widths[0]);
        writeln!(f)?;
        for row in [&self.header, &rule].into_iter().chain(&self.rows) {
            write!(f, "| {:<1$} |", row[0], widths[0])?;
            for (cell, width) in row.iter().zip(&widths).skip(1) {
                write!(f, " {cell:>width$} |")?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_by_character() {
        let mut table = Table::new(&["Workload", "CPU"]);
        assert_eq!(table.to_string(), "");
        table.push(vec!["One".into(), "12 µs".into()]);
        let expected = "\n| Workload |   CPU |\n| -------- | ----: |\n| One      | 12 µs |\n";
        assert_eq!(table.to_string(), expected);
    }
}
