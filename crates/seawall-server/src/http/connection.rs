//! HTTP/1.1 connections, with limits on the time and memory that one client can use.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio_io_timeout::TimeoutWriter;
use tokio_util::sync::CancellationToken;

use super::message::{Request, Response};
use crate::connection::ConnectionHandler;

/// The size limit of a request line and its headers together.
const MAX_HEAD_BYTES: usize = 32 << 10;

/// Responds to the requests of one listener.
pub trait RequestHandler: Send + Sync + 'static {
    /// `peer` is the remote address of the connection, which may be a proxy.
    fn handle_request(
        &self,
        request: Request,
        peer: IpAddr,
    ) -> impl Future<Output = Response> + Send;
}

pub struct HttpConnectionHandler<H> {
    request_handler: H,
    client_timeout: Duration,
}

impl<H> HttpConnectionHandler<H> {
    pub fn new(request_handler: H, client_timeout: Duration) -> Self {
        Self { request_handler, client_timeout }
    }
}

impl<H: RequestHandler> ConnectionHandler for HttpConnectionHandler<H> {
    async fn serve_connection(&self, stream: TcpStream, peer: IpAddr, shutdown: CancellationToken) {
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(self.client_timeout));
        let service = service_fn(|request| async move {
            Ok::<_, Infallible>(self.request_handler.handle_request(request, peer).await)
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            // This timeout starts when the previous response ends, so it is also the idle timeout.
            .header_read_timeout(self.client_timeout)
            .max_header_size(MAX_HEAD_BYTES)
            .max_buf_size(2 * MAX_HEAD_BYTES)
            .half_close(true)
            .serve_connection(TokioIo::new(Box::pin(stream)), service);
        let mut connection = pin!(connection);
        let result = tokio::select! {
            biased;
            result = &mut connection => result,
            () = shutdown.cancelled() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(error) = result {
            tracing::debug!("connection closed with an error: {error}");
        }
    }
}
