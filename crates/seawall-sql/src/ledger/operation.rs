//! The ledger's operations. A write takes three round trips, regardless of its number of orders:
//!
//! 1. Begin a transaction and lock the sale.
//! 2. Read the buyer totals, the orders, the expired holds and the order ids.
//! 3. Store the changes and commit.
//!
//! A sale with holds takes a fourth round trip, to read the database's clock.

use seawall::ledger::{Decide, Lookup, Page, Place, Sale};

use super::connection::{LedgerConnection, Statement, query_first_row, query_integer};
use super::row::RowReader;
use super::schema::{inspect_schema, read_only_error};
use super::statements::StatementBuilder;
use crate::error::Error;

pub(crate) enum LedgerOperation {
    /// Only opens a connection, which ensures the schema.
    Connect,
    /// Checks that a ledger could be opened, without writing.
    InspectSchema,
    CreateSale(Place, Sale),
    Read(Lookup),
    Write {
        lookup: Lookup,
        /// `None` after the function has been called.
        decide: Option<Decide>,
    },
}

impl LedgerOperation {
    /// An error may leave a transaction open, so the caller must then close `connection`.
    pub async fn execute<C: LedgerConnection>(
        &mut self,
        connection: &mut C,
    ) -> Result<Option<Page>, C::Error> {
        match self {
            Self::Connect => {}
            Self::InspectSchema => inspect_schema(connection).await?,
            Self::CreateSale(sale_key, sale) => {
                let insert =
                    StatementBuilder::new(connection.dialect()).insert_sale(sale_key, sale);
                connection.execute_batch(vec![insert]).await?;
            }
            Self::Read(lookup) => return read_sale(connection, lookup, false).await,
            Self::Write { lookup, decide } => write_sale(connection, lookup, decide).await?,
        }
        Ok(None)
    }

    /// A write can be retried only until it has called `decide`.
    #[cfg(feature = "_network")]
    pub fn is_retriable(&self) -> bool {
        !matches!(self, Self::Write { decide: None, .. })
    }
}

async fn write_sale<C: LedgerConnection>(
    connection: &mut C,
    lookup: &Lookup,
    decide: &mut Option<Decide>,
) -> Result<(), C::Error> {
    let mut batch = Vec::new();
    if let Some(snapshot) = read_sale(connection, lookup, true).await?
        && let Some(decide) = decide.take()
        && let Some(changes) = decide(snapshot)
    {
        batch = StatementBuilder::new(connection.dialect()).store_changes(&lookup.place, &changes);
    }
    batch.push(Statement::from_sql("COMMIT"));
    connection.execute_batch(batch).await?;
    Ok(())
}

/// With `for_update`, begins a transaction and locks the sale.
async fn read_sale<C: LedgerConnection>(
    connection: &mut C,
    lookup: &Lookup,
    for_update: bool,
) -> Result<Option<Page>, C::Error> {
    let builder = StatementBuilder::new(connection.dialect());
    let begin = for_update.then(|| builder.begin_transaction());
    let batch = begin.into_iter().chain([builder.select_sale(&lookup.place, for_update)]).collect();
    let Some(mut row) = query_first_row(connection, batch).await? else { return Ok(None) };
    // A demoted primary keeps its connections open, and may be missing an accepted order.
    let is_read_only = row.read_integer()? != 0;
    if is_read_only {
        return Err(read_only_error().into());
    }
    let sale = row.into_sale()?;
    let now = match sale.hold {
        Some(_) => query_integer(connection, builder.current_time_query()).await?,
        None => 0,
    };

    let Lookup { orders: order_ids, buyers, roll_after: after_number, .. } = lookup;
    let queries = [
        (sale.per_buyer.is_some() && !buyers.is_empty())
            .then(|| builder.select_buyer_totals(sale.id, buyers)),
        (!order_ids.is_empty()).then(|| builder.select_orders(sale.id, order_ids)),
        (sale.held > 0).then(|| builder.select_expired_holds(sale.id, now)),
        after_number
            .filter(|&number| number < sale.orders)
            .map(|number| builder.select_order_ids(&sale, number)),
    ];
    let [total_rows, order_rows, expired_rows, id_rows] =
        execute_optional_queries(connection, queries).await?;
    let read_total = |mut row: RowReader| Ok((row.read_text()?, row.read_integer()?));
    Ok(Some(Page {
        sale,
        now,
        bought: total_rows.map(read_total).collect::<Result<_, Error>>()?,
        orders: order_rows.map(RowReader::into_order).collect::<Result<_, _>>()?,
        expired: expired_rows.map(RowReader::into_order).collect::<Result<_, _>>()?,
        roll: id_rows.map(|mut row| row.read_text()).collect::<Result<_, _>>()?,
    }))
}

/// Executes `queries` in at most one round trip. A query that is `None` returns no rows.
async fn execute_optional_queries<C: LedgerConnection, const N: usize>(
    connection: &mut C,
    queries: [Option<Statement>; N],
) -> Result<[std::vec::IntoIter<RowReader>; N], C::Error> {
    let is_present = queries.each_ref().map(Option::is_some);
    let batch: Vec<_> = queries.into_iter().flatten().collect();
    let result_sets =
        if batch.is_empty() { Vec::new() } else { connection.execute_batch(batch).await? };
    let mut result_sets = result_sets.into_iter();
    Ok(is_present.map(|is_present| {
        let result_set = if is_present { result_sets.next() } else { None };
        result_set.unwrap_or_default().into_iter()
    }))
}
