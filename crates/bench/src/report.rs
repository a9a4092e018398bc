//! Statistics over rounds, and the rows of the printed tables.
//!
//! A pair of values is always Seawall's value followed by the baseline's value.

const DEFAULT_ROUND_COUNT: usize = 7;

pub fn print_heading(title: &str, unit: &str) {
    println!("\n{title} ({unit})");
    println!(
        "{:<40}{:>10}{:>10}  {:<16}{:>8}{:>10}",
        "", "Seawall", "baseline", "", "result", "target"
    );
}

pub fn print_row(
    label: &str,
    [seawall, baseline]: [f64; 2],
    baseline_name: &str,
    result: &str,
    target: &str,
    is_met: bool,
) {
    println!(
        "{label:<40}{seawall:>10.2}{baseline:>10.2}  {baseline_name:<16}\
         {result:>8}{target:>10}  {}",
        format_status(is_met)
    );
}

/// Prints a row whose target is at least `min_ratio` times the baseline.
pub fn print_rate_row(label: &str, rates: [f64; 2], baseline_name: &str, min_ratio: f64) {
    let ratio = rates[0] / rates[1];
    let target = format!("{min_ratio}x");
    print_row(label, rates, baseline_name, &format!("{ratio:.2}x"), &target, ratio >= min_ratio);
}

/// Prints a row whose target is at most `max_ratio` times the baseline.
pub fn print_cost_row(label: &str, costs: [f64; 2], baseline_name: &str, max_ratio: f64) {
    let ratio = costs[0] / costs[1];
    let target = format!("<= {max_ratio}x");
    print_row(label, costs, baseline_name, &format!("{ratio:.3}x"), &target, ratio <= max_ratio);
}

/// Prints a row without a target.
pub fn print_plain_row(label: &str, [seawall, baseline]: [f64; 2], baseline_name: &str) {
    println!("{label:<40}{seawall:>10.2}{baseline:>10.2}  {baseline_name}");
}

pub fn print_maximum_heading(title: &str) {
    println!("\n{title:<50}{:>10}{:>10}", "Seawall", "at most");
}

pub fn print_maximum_row(label: &str, measured: f64, maximum: f64) {
    println!("{label:<50}{measured:>10.2}{maximum:>10}  {}", format_status(measured <= maximum));
}

pub fn print_minimum_heading(title: &str) {
    println!("\n{title:<50}{:>10}{:>10}", "Seawall", "at least");
}

pub fn print_minimum_row(label: &str, measured: f64, minimum: f64) {
    println!("{label:<50}{measured:>10.0}{minimum:>10}  {}", format_status(measured >= minimum));
}

pub fn format_status(is_met: bool) -> &'static str {
    if is_met { "met" } else { "MISSED" }
}

/// Sorts `samples` and returns the sample nearest to `quantile`, which is from 0 to 1.
pub fn compute_quantile(samples: &mut [f64], quantile: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[((samples.len() - 1) as f64 * quantile).round() as usize]
}

/// Calls `run_round` seven times and returns the median of each measurement. A round measures every
/// candidate once, so that drift affects all candidates equally.
pub async fn measure_medians<const N: usize>(
    mut run_round: impl AsyncFnMut() -> [f64; N],
) -> [f64; N] {
    let medians = measure_medians_over(DEFAULT_ROUND_COUNT, async || run_round().await.into());
    medians.await.try_into().unwrap()
}

/// Like [`measure_medians`], for any number of rounds and of measurements.
pub async fn measure_medians_over(
    round_count: usize,
    mut run_round: impl AsyncFnMut() -> Vec<f64>,
) -> Vec<f64> {
    let mut rounds: Vec<Vec<f64>> = Vec::new();
    for _ in 0..round_count {
        rounds.push(run_round().await);
    }
    let compute_median = |index: usize| {
        let mut samples: Vec<_> = rounds.iter().map(|round| round[index]).collect();
        compute_quantile(&mut samples, 0.5)
    };
    (0..rounds[0].len()).map(compute_median).collect()
}

/// Parses the number that follows the first occurrence of `label` in `text`.
pub fn parse_number_after(label: &str, text: &str) -> f64 {
    text.split_once(label)
        .and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok())
        .unwrap_or_else(|| panic!("expected a number after {label:?} in: {text}"))
}
