//! Checks the ledger of a stock, and the durability settings of its database.

use seawall::{Finding, Severity};

use super::context::{CheckContext, MAX_CHECK_TIMEOUT};
use super::report::create_finding;
use crate::config::StockConfig;
use crate::origin::{Connection, describe_sql_error};
use crate::service::build::validate_stock;

pub async fn check_stock(context: &CheckContext<'_>, stock: &StockConfig) -> Vec<Finding> {
    let subject = stock.path().to_string();
    let origin = &context.config().origins[&stock.origin_name];
    let check_ledger = async |connection: &Connection| {
        let database = connection.database().expect("a stock has a SQL origin");
        let ledger = database.read_only_ledger().await;
        let ledger =
            ledger.map_err(|error| origin.path().join("url").error(describe_sql_error(error)))?;
        Ok(validate_stock(stock, origin, ledger)?)
    };
    // A database error is ignored here, because the ledger check reports the same error.
    let find_required_settings = async {
        let database = context.connections().get_database(&origin.name)?;
        tokio::time::timeout(MAX_CHECK_TIMEOUT, database.durability_gaps()).await.ok()?.ok()
    };
    let (ledger_finding, required_settings) = tokio::join!(
        context.check_on_origin(&subject, "the ledger", &origin.name, check_ledger),
        find_required_settings
    );
    let warnings = required_settings.into_iter().flatten().map(|setting| {
        let text = format!("a power failure would lose orders; set `{setting}` in the database");
        create_finding(Severity::Warning, &subject, text)
    });
    [ledger_finding].into_iter().chain(warnings).collect()
}
