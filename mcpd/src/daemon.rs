//! Puts the parts together, and runs them until a signal says to stop.

use std::{
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};

use crate::{
    config::Loader,
    control::Control,
    demo, endpoint, gateway,
    http::{self, Binding},
    pool::Pool,
    secrets::{Vault, tokens::Tokens},
    service::{self, Service, systemd},
};

/// The least time between two updates of systemd's status line.
const STATUS_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The main config file [default: $MCPD_CONFIG, $OMLX_MCP_CONFIG, ./mcp.json, ~/.config/mcpd/mcp.json]
    #[arg(long, visible_alias = "mcp-config", value_name = "FILE")]
    config: Option<PathBuf>,

    /// Serve only the built-in server `hello`, and read no config
    #[arg(long, conflicts_with = "config")]
    demo: bool,

    #[command(flatten)]
    http: http::Options,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hangup = signal(SignalKind::hangup())?;
    let (mut service, sockets) = Service::claim(options.config.as_deref(), options.demo)?;
    let paths = service.paths();
    let mut loader = match options.demo {
        true => Loader::only(paths, demo::entry()?),
        false => Loader::new(paths, options.config, service::by_hand())?,
    };
    let mut problems = service.problems().to_vec();
    let listener = match http::Listener::bind(&options.http).await? {
        Binding::Listening(listener) => Some(listener),
        Binding::Off => None,
        Binding::Taken(problem) => {
            tracing::warn!("{problem}");
            problems.push(problem);
            None
        }
    };
    if let Some(listener) = &listener {
        loader.set_own_address(listener.address());
    }
    let pool = Pool::new(paths, loader, Vault::new(paths));
    pool.reload().await;

    let (tokens, http_url) = (Tokens::open(paths), listener.as_ref().map(http::Listener::url));
    let control = Control { pool: pool.clone(), tokens: tokens.clone(), http_url, problems, started: Instant::now() };
    let mut tasks = JoinSet::new();
    let grpc = tonic::transport::Server::builder().add_routes(control.all_routes().await?);
    tasks.spawn(async { drop(grpc.serve_with_incoming(sockets.control.incoming()).await) });
    tasks.spawn(endpoint::socket::serve(sockets.editors, pool.clone()));
    if let Some(listener) = listener {
        let services = pool.services.clone();
        let rest = gateway::router(control.routes(), move || services.max_message_bytes.load(Ordering::Relaxed));
        tasks.spawn(listener.serve(tokens, endpoint::http::Endpoint::new(pool.clone()), rest));
    }
    tasks.spawn(pool.clone().follow_config());
    tasks.spawn(report_to_systemd(pool.clone()));
    tasks.spawn(service::memory::release_after_bursts(pool.services.states.subscribe()));
    let files = pool.services.catalog_files.clone();
    tokio::task::spawn_blocking(move || files.prune());
    announce(&control);
    service.ready();

    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hangup.recv() => drop(tokio::spawn(reload(pool.clone()))),
        }
    }
    systemd::stopping();
    tracing::info!("stopping");
    // Editors go first, so that their bridges wait for the next daemon rather than hear of stopping servers.
    tasks.shutdown().await;
    pool.stop().await;
    Ok(())
}

fn announce(control: &Control) {
    let config = control.pool.config();
    let http = control.http_url.as_ref().map_or("HTTP is off".into(), |url| format!("listening on {url}"));
    match (config.exists, config.servers.len()) {
        (false, _) => tracing::info!(
            "mcpd {}: {http}; no servers yet: add them to {}",
            mcpd_proto::VERSION,
            config.main_file.display()
        ),
        (true, count) => tracing::info!("mcpd {}: {http}; servers configured: {count}", mcpd_proto::VERSION),
    }
}

async fn reload(pool: Arc<Pool>) {
    systemd::reloading();
    let changes = pool.reload_on_demand().await;
    tracing::info!(
        "reloaded: {} added, {} changed, {} removed",
        changes.added.len(),
        changes.changed.len(),
        changes.removed.len()
    );
    systemd::ready();
}

async fn report_to_systemd(pool: Arc<Pool>) {
    let mut states = pool.services.states.subscribe();
    let status_line = async {
        loop {
            systemd::status(&pool.summary());
            tokio::time::sleep(STATUS_INTERVAL).await;
            let _ = states.changed().await;
        }
    };
    // The summary takes the pool's locks and every instance's, so a daemon that is stuck stops feeding the watchdog.
    tokio::join!(status_line, systemd::feed_watchdog(|| async { pool.summary() }));
}
