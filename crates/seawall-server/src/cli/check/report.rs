//! The output of `seawall check`.

use std::fmt::Display;

use anyhow::ensure;
use seawall::{Finding, Severity};

use crate::output::{format_count, print_line};

pub fn create_finding(severity: Severity, subject: &str, text: impl Display) -> Finding {
    Finding { severity, subject: subject.into(), text: text.to_string() }
}

/// Prints one line for each finding, and a summary. Fails if any finding is an error.
pub fn print_report(findings: &[Finding]) -> anyhow::Result<()> {
    let subject_width = findings.iter().map(|finding| finding.subject.len()).max().unwrap_or(0);
    for Finding { severity, subject, text } in findings {
        let label = match severity {
            Severity::Ok => "ok",
            Severity::Warning => "warning",
            Severity::Error => "error",
        };
        print_line(format!("{label:7}  {subject:subject_width$}  {text}"));
    }
    let count_findings =
        |severity| findings.iter().filter(|finding| finding.severity == severity).count() as u64;
    let error_count = count_findings(Severity::Error);
    print_line(format!(
        "\n{} ok, {}, {}",
        count_findings(Severity::Ok),
        format_count(count_findings(Severity::Warning), "warning"),
        format_count(error_count, "error")
    ));
    ensure!(error_count == 0, "the check failed");
    Ok(())
}
