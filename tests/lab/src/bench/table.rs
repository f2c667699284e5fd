//! The results. Each row is printed and saved at once, so a run that is cut short loses nothing.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::measure::Run;
use crate::wait::OrFail;

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    Mebibytes,
    Count,
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::Seconds => format!("{value:.2} s"),
            Self::Mebibytes => format!("{value:.0} MiB"),
            Self::Count => format!("{value:.0}"),
        }
    }
}

pub struct Table {
    directory: PathBuf,
}

impl Table {
    pub fn begin() -> Result<Self> {
        let table = Self {
            directory: crate::home::home()
                .join("bench")
                .join(std::process::id().to_string()),
        };
        fs::create_dir_all(&table.directory)?;
        table.print("| Work | Measure | Median | Runs |\n|---|---|---|---|");
        Ok(table)
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Gives the median.
    pub fn row(
        &self,
        work: &str,
        measure: &str,
        unit: Unit,
        values: impl IntoIterator<Item = f64>,
    ) -> f64 {
        let values: Vec<f64> = values.into_iter().collect();
        let each: Vec<String> = values.iter().map(|value| unit.show(*value)).collect();
        let middle = median(values);
        self.print(&format!(
            "| {work} | {measure} | {} | {} |",
            unit.show(middle),
            each.join(", ")
        ));
        middle
    }

    /// Gives the median time.
    pub fn time(&self, work: &str, who: &str, runs: &[Run]) -> f64 {
        self.row(work, who, Unit::Seconds, runs.iter().map(|run| run.seconds))
    }

    /// Time, processor time and memory. Gives the median time.
    pub fn cost(&self, work: &str, who: &str, runs: &[Run]) -> f64 {
        let seconds = self.time(work, who, runs);
        self.row(
            work,
            &format!("{who}, processor time"),
            Unit::Seconds,
            runs.iter().map(|run| run.processor_seconds),
        );
        self.row(
            work,
            &format!("{who}, peak memory"),
            Unit::Mebibytes,
            runs.iter().map(|run| run.peak_mebibytes),
        );
        seconds
    }

    pub fn count(&self, work: &str, measure: &str, counts: impl IntoIterator<Item = usize>) {
        self.row(
            work,
            measure,
            Unit::Count,
            counts.into_iter().map(|count| count as f64),
        );
    }

    pub fn ratio(&self, work: &str, measure: &str, ratio: f64) {
        self.print(&format!("| {work} | {measure} | {ratio:.2}x | |"));
    }

    /// Appends to the log beside the table.
    pub fn log(&self, text: &str) {
        self.append("runs.log", text);
    }

    fn print(&self, line: &str) {
        println!("{line}");
        self.append("results.md", line);
    }

    fn append(&self, name: &str, text: &str) {
        let mut file = File::options()
            .append(true)
            .create(true)
            .open(self.directory.join(name))
            .or_fail();
        writeln!(file, "{text}").or_fail();
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_middle_or_halfway_between_two() {
        for (values, middle) in [
            (vec![7.0], 7.0),
            (vec![9.0, 1.0, 2.0], 2.0),
            (vec![8.0, 1.0, 4.0, 2.0], 3.0),
        ] {
            assert_eq!(median(values), middle);
        }
    }
}
