//! One stock with its order token and failure log.

use seawall::{Count, Error, Order, Stock, StockError, Taken, Terms};

use crate::access::Token;
use crate::config::StockConfig;
use crate::origin::FailureLog;

/// Each operation calls the corresponding method of [`Stock`], and logs a failure of the ledger.
pub struct StockService {
    stock: Stock,
    order_token: Option<Token>,
    failure_log: FailureLog,
}

impl StockService {
    pub(super) fn new(config: &StockConfig, stock: Stock) -> Self {
        Self {
            stock,
            order_token: config.order_token.as_deref().map(Token::new),
            failure_log: FailureLog::for_stock(&config.name),
        }
    }

    /// The token that authorizes order requests for this stock.
    pub fn order_token(&self) -> Option<&Token> {
        self.order_token.as_ref()
    }

    /// Returns whether the sale is new.
    pub async fn open_sale(&self, item: &str, terms: Terms) -> Result<bool, StockError> {
        self.log_failure(self.stock.open(item, terms).await)
    }

    pub async fn get_count(&self, item: &str) -> Result<Count, StockError> {
        self.log_failure(self.stock.count(item).await)
    }

    pub async fn restock_sale(&self, item: &str, total: u64) -> Result<Count, StockError> {
        self.log_failure(self.stock.restock(item, total).await)
    }

    pub async fn close_sale(&self, item: &str) -> Result<Count, StockError> {
        self.log_failure(self.stock.close(item).await)
    }

    pub async fn create_order(
        &self,
        item: &str,
        order_id: &str,
        units: u64,
        buyer: Option<&str>,
    ) -> Result<Taken, StockError> {
        self.log_failure(self.stock.take(item, order_id, units, buyer).await)
    }

    pub async fn get_order(&self, item: &str, order_id: &str) -> Result<Order, StockError> {
        self.log_failure(self.stock.order(item, order_id).await)?.ok_or(StockError::NoSuchOrder)
    }

    pub async fn confirm_order(&self, item: &str, order_id: &str) -> Result<Order, StockError> {
        self.log_failure(self.stock.confirm(item, order_id).await)
    }

    pub async fn cancel_order(&self, item: &str, order_id: &str) -> Result<(), StockError> {
        self.log_failure(self.stock.cancel(item, order_id).await)
    }

    /// An open circuit breaker is not logged, because the ledger was not called.
    fn log_failure<T>(&self, result: Result<T, StockError>) -> Result<T, StockError> {
        if let Err(error @ StockError::Unknown(cause)) = &result
            && !matches!(cause, Error::BreakerOpen { .. })
        {
            self.failure_log.log(&[] as &[&str], error);
        }
        result
    }
}
