//! The workload and the faults of each scenario.

use std::time::Duration;

use clap::ValueEnum;

use super::database::ROW_COUNT;
use super::fault::{self, ScheduledFault};
use super::workload::{CatalogWorkload, Workload, sample_skewed_id};

/// The TTL in [`Scenario::HotKey`].
pub const HOT_KEY_TTL: Duration = Duration::from_secs(1);

// The names are command-line arguments and JSON values, so they do not follow the variant names.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Scenario {
    #[value(name = "absent-ids")]
    AbsentIds,
    #[value(name = "crawler")]
    Crawler,
    #[value(name = "hot-key")]
    HotKey,
    #[value(name = "mass-expiry")]
    MassExpiry,
    #[value(name = "flush")]
    Flush,
    #[value(name = "restart")]
    Restart,
    #[value(name = "primary-lost")]
    PrimaryLost,
    #[value(name = "write-race")]
    WriteRace,
    #[value(name = "flash-sale")]
    FlashSale,
    #[value(name = "sale-failover")]
    SaleFailover,
}

impl Scenario {
    /// The name on the command line and in JSON.
    pub fn name(self) -> String {
        self.to_possible_value().expect("no scenario is skipped by clap").get_name().into()
    }

    /// The label in the table.
    pub fn title(self) -> &'static str {
        match self {
            Self::AbsentIds => "Random absent ids",
            Self::Crawler => "A crawler past the last id",
            Self::HotKey => "A hot key expiring",
            Self::MassExpiry => "Mass expiry",
            Self::Flush => "A mistaken flush",
            Self::Restart => "Redis restarting",
            Self::PrimaryLost => "A primary lost",
            Self::WriteRace => "A write racing a load",
            Self::FlashSale => "A flash sale",
            Self::SaleFailover => "A primary lost in a sale",
        }
    }

    pub fn faults(self) -> &'static [ScheduledFault] {
        match self {
            Self::Flush => fault::FLUSH,
            Self::Restart => fault::RESTART,
            Self::PrimaryLost | Self::SaleFailover => fault::FAILOVER,
            _ => &[],
        }
    }

    pub fn build_workload(self) -> Workload {
        let catalog_workload = match self {
            Self::AbsentIds => {
                CatalogWorkload::generate_missing_id_flood(|rng, _| rng.u64(ROW_COUNT + 1..1 << 40))
            }
            Self::Crawler => {
                CatalogWorkload::generate_missing_id_flood(|_, index| ROW_COUNT + 1 + index)
            }
            Self::HotKey => CatalogWorkload {
                ttl: HOT_KEY_TTL,
                query_latency: Duration::from_millis(100),
                ..CatalogWorkload::generate_reads(3, |_| 1)
            },
            Self::MassExpiry => CatalogWorkload {
                ttl: Duration::from_secs(2),
                ..CatalogWorkload::generate_reads(3, |rng| rng.u64(1..=ROW_COUNT))
            },
            Self::Flush => CatalogWorkload::generate_reads(2, sample_skewed_id),
            Self::Restart | Self::PrimaryLost => {
                CatalogWorkload::generate_reads_and_writes(3, 2, sample_skewed_id)
            }
            Self::WriteRace => {
                CatalogWorkload::generate_reads_and_writes(2, 5, |rng| rng.u64(1..=20))
            }
            Self::FlashSale | Self::SaleFailover => return Workload::Sale,
        };
        Workload::Catalog(catalog_workload)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scenario_names_are_stable() {
        let names: Vec<_> =
            Scenario::value_variants().iter().map(|scenario| scenario.name()).collect();
        assert_eq!(
            names.join(" "),
            "absent-ids crawler hot-key mass-expiry flush restart primary-lost write-race \
             flash-sale sale-failover"
        );
    }
}
