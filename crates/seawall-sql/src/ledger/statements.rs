//! The statements that read and write sales and orders, in each dialect.

use seawall::OrderState;
use seawall::ledger::{Changes, MAX_EXPIRED, MAX_ROLL, Place, Row, Sale};
use serde_json::{Value, json};

use super::connection::Statement;
use super::row::{ORDER_COLUMNS, SALE_COLUMNS, format_order_state};
use crate::dialect::Dialect::{self, MySql, Postgres, Sqlite};

const WHERE_SALE_KEY: &str = "WHERE stock = ? AND item = ?";

#[derive(Clone, Copy)]
pub(crate) struct StatementBuilder {
    dialect: Dialect,
}

impl StatementBuilder {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect }
    }

    pub fn begin_transaction(self) -> Statement {
        Statement::from_sql(if self.dialect == Sqlite { "BEGIN IMMEDIATE" } else { "BEGIN" })
    }

    /// An SQL expression that is 1 if the database rejects writes, and otherwise 0.
    pub fn read_only_expression(self) -> &'static str {
        match self.dialect {
            Postgres => "(current_setting('transaction_read_only') = 'on')::int",
            MySql => "CONCAT(@@global.read_only) NOT IN ('0', 'OFF')",
            Sqlite => "0",
        }
    }

    /// A query for the database's clock, in milliseconds since the Unix epoch.
    pub fn current_time_query(self) -> &'static str {
        match self.dialect {
            Postgres => "SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint",
            MySql => "SELECT CAST(UNIX_TIMESTAMP(NOW(3)) * 1000 AS SIGNED)",
            Sqlite => "SELECT CAST(unixepoch('subsec') * 1000 AS INTEGER)",
        }
    }

    /// Inserts `sale`, unless a sale with `sale_key` exists.
    pub fn insert_sale(self, sale_key: &Place, sale: &Sale) -> Statement {
        let on_conflict = match self.dialect {
            MySql => "ON DUPLICATE KEY UPDATE id = id",
            Postgres | Sqlite => "ON CONFLICT DO NOTHING",
        };
        let placeholders = ["?"; 13].join(", ");
        let sql = format!(
            "INSERT INTO seawall_sale (stock, item, {SALE_COLUMNS}) VALUES ({placeholders}) \
             {on_conflict}"
        );
        let constants = [Some(sale.id), Some(sale.opened_with), sale.per_buyer, sale.hold];
        let parameters = bind_sale_key(sale_key)
            .into_iter()
            .chain(constants.map(Value::from))
            .chain(bind_sale_counters(sale));
        Statement::new(sql, parameters)
    }

    /// Selects [`read_only_expression`](Self::read_only_expression), then the sale's columns.
    pub fn select_sale(self, sale_key: &Place, for_update: bool) -> Statement {
        // SQLite has no row locks. Its transaction has already locked the whole file.
        let lock = if for_update && self.dialect != Sqlite { "FOR UPDATE" } else { "" };
        let read_only = self.read_only_expression();
        let sql =
            format!("SELECT {read_only}, {SALE_COLUMNS} FROM seawall_sale {WHERE_SALE_KEY} {lock}");
        Statement::new(sql, bind_sale_key(sale_key))
    }

    /// Selects each of `buyers` with the units of that buyer's held and sold orders.
    pub fn select_buyer_totals(self, sale_id: i64, buyers: &[String]) -> Statement {
        let table = self.format_order_table("seawall_order_buyer");
        let in_list = self.in_list_operator();
        let sql = format!(
            "SELECT buyer, SUM(units) FROM {table} WHERE buyer {in_list} AND sale = ? \
             AND state IN ('held', 'sold') GROUP BY buyer"
        );
        Statement::new(sql, [json!(buyers), json!(sale_id)])
    }

    pub fn select_orders(self, sale_id: i64, order_ids: &[String]) -> Statement {
        let table = self.format_order_table("PRIMARY");
        let in_list = self.in_list_operator();
        let sql = format!("SELECT {ORDER_COLUMNS} FROM {table} WHERE id {in_list} AND sale = ?");
        Statement::new(sql, [json!(order_ids), json!(sale_id)])
    }

    pub fn select_expired_holds(self, sale_id: i64, now: i64) -> Statement {
        let table = self.format_order_table("seawall_order_expiry");
        let sql = format!(
            "SELECT {ORDER_COLUMNS} FROM {table} WHERE sale = ? AND expires_at <= ? \
             ORDER BY expires_at LIMIT {MAX_EXPIRED}"
        );
        Statement::new(sql, [sale_id, now].map(Value::from))
    }

    /// Selects the ids of the orders numbered above `after_number`. The range ends at
    /// `sale.orders`, even if later orders have been committed since `sale` was read.
    pub fn select_order_ids(self, sale: &Sale, after_number: i64) -> Statement {
        let table = self.format_order_table("seawall_order_number");
        // `number > 0` lets the planner use the partial index. It is the last condition because
        // SQLite seeks to the first lower bound.
        let sql = format!(
            "SELECT id FROM {table} WHERE sale = ? AND number > ? AND number <= ? \
             AND number > 0 ORDER BY number"
        );
        let last_number = sale.orders.min(after_number + MAX_ROLL as i64);
        Statement::new(sql, [sale.id, after_number, last_number].map(Value::from))
    }

    pub fn store_changes(self, sale_key: &Place, changes: &Changes) -> Vec<Statement> {
        let Changes { sale, added, ended } = changes;
        let mut batch = vec![update_sale(sale_key, sale)];
        if !added.is_empty() {
            batch.push(self.insert_orders(sale.id, added));
        }
        for state in [OrderState::Sold, OrderState::Cancelled, OrderState::Expired] {
            let orders = ended.iter().filter(|order| order.state == state);
            let order_ids: Vec<_> = orders.map(|order| order.id.as_str()).collect();
            if !order_ids.is_empty() {
                batch.push(self.update_order_states(sale.id, &order_ids, state));
            }
        }
        batch
    }

    fn update_order_states(self, sale_id: i64, order_ids: &[&str], state: OrderState) -> Statement {
        let table = self.format_order_table("PRIMARY");
        let in_list = self.in_list_operator();
        let sql = format!(
            "UPDATE {table} SET state = ?, expires_at = NULL WHERE id {in_list} AND sale = ?"
        );
        Statement::new(sql, [json!(format_order_state(state)), json!(order_ids), json!(sale_id)])
    }

    fn insert_orders(self, sale_id: i64, orders: &[Row]) -> Statement {
        let rows = orders.iter().map(|Row { id, number, buyer, units, state, expires_at }| {
            json!([sale_id, id, number, buyer, units, format_order_state(*state), expires_at])
        });
        let (source, parameters) = match self.dialect {
            MySql => ("VALUES ?", vec![rows.collect()]),
            Sqlite => (
                "SELECT value->>0, value->>1, value->>2, value->>3, value->>4, value->>5, \
                 value->>6 FROM json_each(?)",
                vec![rows.collect()],
            ),
            // PostgreSQL receives one array per column.
            Postgres => {
                let rows: Vec<_> = rows.collect();
                let collect_column =
                    |index: usize| rows.iter().map(|row| row[index].clone()).collect();
                let source = "SELECT * FROM unnest(?::bigint[], ?, ?::bigint[], ?, ?::int[], ?, \
                              ?::bigint[])";
                (source, (0..7).map(collect_column).collect())
            }
        };
        let sql = format!("INSERT INTO seawall_order (sale, {ORDER_COLUMNS}) {source}");
        Statement::new(sql, parameters)
    }

    /// The SQL after a column name that tests for membership in an array parameter.
    fn in_list_operator(self) -> &'static str {
        match self.dialect {
            Postgres => "= ANY(?)",
            MySql => "IN (?)",
            Sqlite => "IN (SELECT value FROM json_each(?))",
        }
    }

    /// Returns the order table's name, with a hint to use `index` on MySQL. In the other
    /// databases, partial indexes keep the planner from choosing a wrong index.
    fn format_order_table(self, index: &str) -> String {
        match self.dialect {
            MySql => format!("seawall_order FORCE INDEX ({index})"),
            Postgres | Sqlite => "seawall_order".into(),
        }
    }
}

fn update_sale(sale_key: &Place, sale: &Sale) -> Statement {
    let sql = format!(
        "UPDATE seawall_sale SET closed = ?, total = ?, sold = ?, held = ?, freed = ?, \
         released = ?, orders = ? {WHERE_SALE_KEY}"
    );
    Statement::new(sql, bind_sale_counters(sale).into_iter().chain(bind_sale_key(sale_key)))
}

fn bind_sale_key(sale_key: &Place) -> [Value; 2] {
    [json!(sale_key.stock), json!(sale_key.item)]
}

fn bind_sale_counters(sale: &Sale) -> [Value; 7] {
    let Sale { closed, total, sold, held, freed, released, orders, .. } = *sale;
    [closed.into(), total, sold, held, freed, released, orders].map(Value::from)
}
