//! The server process: startup, readiness and graceful shutdown.

mod listener;
mod signals;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use listener::Listener;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
pub use signals::ShutdownSignals;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::config::{Config, ConfigFile, SettingError, SourceMap};
use crate::connection::ConnectionHandler;
use crate::http::{AdminHandler, HttpConnectionHandler, PublicHandler, Readiness};
use crate::output::print_line;
use crate::service::Services;
use crate::service::build::{build_services, prepare_origins, validate_config};

/// The time limit of a graceful shutdown. With default settings, a request takes at most 7 s.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a shutdown retries the invalidations that Redis has not acknowledged.
const INVALIDATION_DRAIN_TIMEOUT: Duration = Duration::from_secs(3);

/// Runs a server until the first signal, and then shuts down gracefully. A second signal ends the
/// shutdown immediately. `on_listening` receives the public address and the admin address.
pub async fn serve(
    file: ConfigFile,
    mut signals: ShutdownSignals,
    on_listening: impl FnOnce(SocketAddr, SocketAddr),
) -> anyhow::Result<()> {
    let ConfigFile { config, source_map } = file;
    raise_open_file_limit();
    let server = tokio::select! {
        result = Server::start(&config, &source_map) => {
            result.map_err(|error| source_map.locate_error(error))?
        }
        () = signals.recv() => return Ok(()),
    };
    print_line(format!("listening on http://{}", server.public.local_address));
    print_line(format!("admin on http://{}", server.admin.local_address));
    on_listening(server.public.local_address, server.admin.local_address);

    signals.recv().await;
    tracing::info!("shutting down");
    tokio::select! {
        result = server.shut_down() => result?,
        () = tokio::time::sleep(SHUTDOWN_TIMEOUT) => {
            tracing::warn!("shutdown timed out; aborted the requests in progress");
        }
        () = signals.recv() => {}
    }
    Ok(())
}

struct Server {
    services: Arc<Services>,
    readiness: watch::Sender<Readiness>,
    public: ListenerTask,
    admin: ListenerTask,
}

impl Server {
    async fn start(config: &Config, source_map: &SourceMap) -> Result<Self, SettingError> {
        validate_config(config)?;
        let (origins, warnings) = prepare_origins(config).await?;
        for warning in warnings {
            tracing::warn!("{}", source_map.locate_error(warning));
        }
        let public_listener = Listener::bind(&config.server.public)?;
        let admin_listener = Listener::bind(&config.server.admin)?;
        let services = Arc::new(build_services(config, origins).await?);

        let readiness = watch::Sender::new(Readiness::Starting);
        tokio::spawn(publish_readiness(services.clone(), readiness.clone()));
        let public_handler =
            PublicHandler::new(config, &services, public_listener.connection_usage());
        let admin_handler = AdminHandler::new(
            &config.server,
            services.clone(),
            public_handler.metrics().clone(),
            readiness.subscribe(),
        );
        let client_timeout = config.server.client_timeout;
        let public_handler = HttpConnectionHandler::new(public_handler, client_timeout);
        let admin_handler = HttpConnectionHandler::new(admin_handler, client_timeout);
        Ok(Self {
            services,
            readiness,
            public: ListenerTask::spawn(public_listener, public_handler),
            admin: ListenerTask::spawn(admin_listener, admin_handler),
        })
    }

    async fn shut_down(self) -> anyhow::Result<()> {
        self.readiness.send_replace(Readiness::ShuttingDown);
        self.public.shut_down().await?;
        // The admin listener stops last, so that readiness checks can observe the shutdown.
        self.admin.shut_down().await?;
        if let Err(error) = self.services.seawall().drain(INVALIDATION_DRAIN_TIMEOUT).await {
            tracing::warn!("{error}");
        }
        Ok(())
    }
}

struct ListenerTask {
    local_address: SocketAddr,
    shutdown: CancellationToken,
    task: JoinHandle<()>,
}

impl ListenerTask {
    fn spawn(listener: Listener, handler: impl ConnectionHandler) -> Self {
        let local_address = listener.local_address();
        let shutdown = CancellationToken::new();
        let task = tokio::spawn(listener.serve(handler, shutdown.clone()));
        Self { local_address, shutdown, task }
    }

    async fn shut_down(self) -> anyhow::Result<()> {
        self.shutdown.cancel();
        Ok(self.task.await?)
    }
}

async fn publish_readiness(services: Arc<Services>, readiness: watch::Sender<Readiness>) {
    services.wait_until_ready().await;
    readiness.send_modify(|state| {
        // A shutdown may have begun during the warm-up.
        if *state == Readiness::Starting {
            *state = Readiness::Ready;
        }
    });
}

/// With the usual soft limit of 1,024, clients could exhaust the file descriptors that Redis and
/// the origins need, far below `max_connections`.
fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
}
