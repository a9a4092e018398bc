//! `seawall check`.

mod origins;
mod redis;

use crate::process::{ConfigDirectory, PRODUCT_CONFIG, Process};

/// The output of one run of `seawall check`.
struct CheckReport(String);

impl CheckReport {
    /// Also asserts that the exit code agrees with the findings, and that no password is printed.
    fn run_check(directory: &ConfigDirectory, config: &str) -> Self {
        let path = directory.path("seawall.toml");
        std::fs::write(&path, config).unwrap();
        let mut process = Process::start(&["check", "--config", path.to_str().unwrap()], &[]);
        let exit_code = process.wait().code();
        let report = Self(process.read_stdout() + &process.read_stderr());
        let has_errors = report.0.lines().any(|line| line.starts_with("error "));
        assert_eq!(exit_code, Some(has_errors.into()), "{}", report.0);
        assert!(!report.0.contains("swordfish"), "{}", report.0);
        report
    }

    /// Asserts that one finding with `severity` contains all of `fragments`.
    #[track_caller]
    fn assert_finding(&self, severity: &str, fragments: &[&str]) -> &Self {
        let mut lines = self.0.lines().filter(|line| line.starts_with(&format!("{severity} ")));
        assert!(
            lines.any(|line| fragments.iter().all(|fragment| line.contains(fragment))),
            "{}",
            self.0
        );
        self
    }

    #[track_caller]
    fn assert_warning_count(&self, count: usize) -> &Self {
        assert!(self.0.contains(&format!(" ok, {count} warning")), "{}", self.0);
        self
    }

    #[track_caller]
    fn assert_error_count(&self, count: usize) -> &Self {
        let summary = self.0.lines().find(|line| line.contains(" ok, ")).expect(&self.0);
        assert!(summary.contains(&format!(", {count} error")), "{}", self.0);
        self
    }
}

#[test]
fn valid_file_passes_and_an_error_is_reported_with_its_line() {
    let directory = ConfigDirectory::with_shop_database();
    CheckReport::run_check(&directory, PRODUCT_CONFIG)
        .assert_error_count(0)
        .assert_finding("ok", &["cache.product", "`query`"]);
    let report = CheckReport::run_check(&directory, &format!("{PRODUCT_CONFIG}tll = '5m'"));
    report.assert_error_count(1).assert_finding("error", &["seawall.toml:9", "did you mean `ttl`"]);
}

#[test]
fn likely_unintended_combinations_of_settings_are_warnings() {
    let config = format!(
        "{PRODUCT_CONFIG}ttl = 'forever'
        warm = {{ keys = 'SELECT 1', every = '1m' }}
        [cache.list]
        origin = 'shop'
        route = '/list/{{from}}/{{page}}'
        key = [{{ name = 'from', type = 'integer' }}, {{ name = 'page' }}]
        query = 'SELECT id FROM product WHERE id > {{from}} LIMIT 20 OFFSET 20 * ({{from}} - 1)'"
    );
    let report = CheckReport::run_check(&ConfigDirectory::with_shop_database(), &config);
    report.assert_finding("warning", &["product.ttl`", "refreshes no value"]);
    report
        .assert_finding("warning", &["list.rows`", "LIMIT"])
        .assert_finding("warning", &["list.query` has no {page}"]);
    let fixed_config =
        config.replace("LIMIT 20", "AND name = {page} LIMIT 1").replace("forever", "1m");
    CheckReport::run_check(&ConfigDirectory::with_shop_database(), &fixed_config)
        .assert_error_count(0)
        .assert_warning_count(0);
}
