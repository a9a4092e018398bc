//! The examples that use the server. Each `run` script must print exactly what its README shows.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use regex_lite::{Captures, Regex};
use tempfile::TempDir;
use testkit::allocate_ports;

/// Every port that appears in an example.
const EXAMPLE_PORTS: [&str; 5] = ["8080", "8081", "9090", "3307", "6380"];

/// Copies the example `name` into `output_directory`, and replaces its ports with free ports.
fn copy_example(name: &str, output_directory: &Path) {
    let examples_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples");
    let port_pattern = Regex::new(&format!(r"\b({})\b", EXAMPLE_PORTS.join("|"))).unwrap();
    let first_free_port = usize::from(allocate_ports(EXAMPLE_PORTS.len() as u16));
    let map_port = |captures: &Captures| {
        let index = EXAMPLE_PORTS.iter().position(|&port| port == &captures[0]).unwrap();
        (first_free_port + index).to_string()
    };
    fs::copy(examples_directory.join("common.sh"), output_directory.join("common.sh")).unwrap();
    fs::create_dir(output_directory.join(name)).unwrap();
    for file in fs::read_dir(examples_directory.join(name)).unwrap().map(Result::unwrap) {
        let text = fs::read_to_string(file.path()).unwrap();
        let path = output_directory.join(name).join(file.file_name());
        fs::write(path, &*port_pattern.replace_all(&text, map_port)).unwrap();
    }
}

fn assert_output_matches_readme(name: &str) {
    let temp_directory = TempDir::new().unwrap();
    copy_example(name, temp_directory.path());
    let example_directory = temp_directory.path().join(name);
    let binary_directory = Path::new(env!("CARGO_BIN_EXE_seawall")).parent().unwrap();
    let search_path = format!("{}:{}", binary_directory.display(), env::var("PATH").unwrap());
    let script_path = example_directory.join("run");
    let output = Command::new("bash").arg(script_path).env("PATH", search_path).output().unwrap();

    let actual = String::from_utf8(output.stdout).unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && stderr.is_empty(), "{actual}{stderr}");
    let readme = fs::read_to_string(example_directory.join("README.md")).unwrap();
    let (expected, _) = readme.split_once("```console\n").unwrap().1.split_once("```").unwrap();
    let timestamp_pattern = Regex::new(r#""expires_at":[0-9]{13}"#).unwrap();
    let mask_timestamps = |text| timestamp_pattern.replace_all(text, "TIMESTAMP");
    assert!(
        mask_timestamps(&actual) == mask_timestamps(expected),
        "the script printed:\n{actual}\nbut the README shows:\n{expected}"
    );
}

#[test]
fn mysql_nginx_output_matches_its_readme() {
    assert_output_matches_readme("mysql-nginx");
}

#[test]
fn timeline_output_matches_its_readme() {
    assert_output_matches_readme("timeline");
}

#[test]
fn flash_sale_output_matches_its_readme() {
    assert_output_matches_readme("flash-sale");
}
