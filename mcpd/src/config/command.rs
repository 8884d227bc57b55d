//! What `mcpctl check`, `trust` and the editing verbs ask of the `mcpd` binary, as `mcpd config …`.
//!
//! Each answer is one JSON document on stdout.

use std::{
    io::{self, Read, Write},
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use anyhow::{Context, anyhow, ensure};
use mcpd_proto::{
    config::{Report, Review, ReviewedFile, ReviewedServer, ServerSummary},
    digest::sha256_hex,
    paths::Paths,
    record::{self, Record},
    v1::{Problem, Severity},
};
use serde::Serialize;

use super::{
    Entry, Loader,
    launch::variable_names,
    layers::{switch, user_sources},
    loops, problem,
    read::{self, Layer, Source, read_file},
    template::Template,
    trust::{Seal, Store},
};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Read every layer, and report its servers and problems
    Report {
        /// The main file, in place of the usual search
        #[arg(long)]
        main: Option<PathBuf>,
        /// Add this workspace's trusted files
        #[arg(long)]
        workspace: Option<PathBuf>,
    },
    /// Report on one file alone
    Check {
        file: PathBuf,
        /// Take the file's content from stdin
        #[arg(long)]
        stdin: bool,
    },
    /// Describe what a project's files would run
    Review { workspace: PathBuf },
    /// Trust a project's files, if they are still as a review with this digest found them
    Trust { workspace: PathBuf, digest: String },
    /// Withdraw trust from a project's files
    Untrust { workspace: PathBuf },
    /// Print the JSON Schema of a config file
    Schema,
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let paths = record::locate()?;
        match self {
            Self::Report { main, workspace } => print(&report(&paths, main, workspace.as_deref())?),
            Self::Check { file, stdin } => print(&check(&file, stdin)?),
            Self::Review { workspace } => print(&review(&paths, &workspace)?.0),
            Self::Trust { workspace, digest } => {
                let (review, seals) = review(&paths, &workspace)?;
                ensure!(
                    review.digest == digest,
                    "the project's files changed while you read; run `mcpctl trust` again"
                );
                Store::update(&paths, |store| store.files.extend(seals))?;
                print(&())
            }
            Self::Untrust { workspace } => {
                // The folder may be gone by now.
                let workspace = workspace.canonicalize().or_else(|_| std::path::absolute(&workspace))?;
                let files = Source::project(&workspace).map(|source| source.path);
                let withdraw = |store: &mut Store| {
                    files.iter().filter_map(|file| Some(store.files.remove_entry(file)?.0)).collect()
                };
                print::<Vec<_>>(&Store::update(&paths, withdraw)?)
            }
            Self::Schema => print(&read::schema()),
        }
    }
}

fn print<T: Serialize>(answer: &T) -> anyhow::Result<ExitCode> {
    writeln!(io::stdout(), "{}", serde_json::to_string_pretty(answer)?)?;
    Ok(ExitCode::SUCCESS)
}

fn summary(entry: &Entry) -> ServerSummary {
    ServerSummary { name: entry.name.clone(), file: entry.file.clone(), line: entry.line, enabled: entry.enabled }
}

/// A broken entry that is turned off harms nothing.
fn fault(entry: &Entry) -> Option<Problem> {
    let severity = if entry.enabled { Severity::Error } else { Severity::Warning };
    let place = format!("{}:", entry.file.display());
    let (line, message) = entry.fault.as_ref()?.strip_prefix(&place)?.split_once(": ")?;
    Some(Problem {
        server: Some(entry.name.clone()),
        ..problem(severity, &entry.file, line.parse().ok(), message.into())
    })
}

/// With no daemon to ask, the file that the next one will be started with.
fn likely_sources(paths: &Paths, main: Option<PathBuf>) -> anyhow::Result<Vec<Source>> {
    let recorded = || Record::read(&paths.home).ok()??.launch?.config.filter(|file| file.exists());
    user_sources(paths, main.or_else(mcpd_proto::config::named_by_variable).or_else(recorded), false)
}

fn report(paths: &Paths, main: Option<PathBuf>, workspace: Option<&Path>) -> anyhow::Result<Report> {
    let sources = likely_sources(paths, main)?;
    let mut loader = Loader::unwatched(paths, sources.clone());
    let config = loader.load();
    let project = workspace.map(|workspace| loader.load_project(workspace, &config)).unwrap_or_default();
    let sources = sources.into_iter().chain(workspace.into_iter().flat_map(Source::project));
    let servers = || config.servers.iter().chain(&project.servers).map(Arc::as_ref);
    Ok(Report {
        files: sources.map(|source| source.path).filter(|path| path.exists()).collect(),
        servers: servers().map(summary).collect(),
        problems: config.problems.into_iter().chain(project.problems).chain(servers().filter_map(fault)).collect(),
        main_file: config.main_file,
    })
}

fn check(file: &Path, from_stdin: bool) -> anyhow::Result<Report> {
    let path = std::path::absolute(file)?;
    let mut as_project = path.ancestors().skip(1).take(2).flat_map(Source::project);
    let source = as_project.find(|source| source.path == path).unwrap_or_else(|| Source::user(path.clone()));
    let mut bytes = Vec::new();
    if from_stdin {
        io::stdin().read_to_end(&mut bytes)?;
    } else {
        bytes = read_existing(&path)?.with_context(|| format!("{} does not exist", path.display()))?;
    }
    let layer = parse_or_report(&source, &bytes);
    let (skipped, servers): (Vec<&Entry>, Vec<&Entry>) =
        layer.servers.values().partition(|entry| loops::points_back(entry, None));
    let skipped = skipped.into_iter().filter_map(|entry| loops::warning(entry, &source));
    Ok(Report {
        servers: servers.iter().copied().map(summary).collect(),
        problems: layer.problems.iter().cloned().chain(skipped).chain(servers.into_iter().filter_map(fault)).collect(),
        files: vec![path.clone()],
        main_file: path,
    })
}

fn read_existing(path: &Path) -> anyhow::Result<Option<Vec<u8>>> {
    read_file(path).map_err(|why| anyhow!("{} {why}", path.display()))
}

fn parse_or_report(source: &Source, bytes: &[u8]) -> Layer {
    let mut layer = read::parse(source, bytes).unwrap_or_else(|fault| Layer {
        problems: vec![problem(Severity::Error, &source.path, Some(fault.line), fault.message)],
        ..Layer::default()
    });
    switch(&mut layer.servers, &layer.enabled, true);
    switch(&mut layer.servers, &layer.disabled, false);
    layer
}

fn review(paths: &Paths, workspace: &Path) -> anyhow::Result<(Review, Vec<(PathBuf, Seal)>)> {
    let workspace = workspace.canonicalize().with_context(|| format!("can't open {}", workspace.display()))?;
    let store = Store::read(&Store::path(paths))?;
    let own = Loader::unwatched(paths, likely_sources(paths, None)?).load().servers;
    let (mut files, mut seals) = (Vec::new(), Vec::new());
    for source in Source::project(&workspace) {
        let Some(bytes) = read_existing(&source.path)? else { continue };
        let layer = parse_or_report(&source, &bytes);
        let seal = Seal::new(&bytes, &layer, &workspace, &paths.home);
        let servers = layer.servers.values().filter(|entry| !loops::points_back(entry, None));
        let reviewed = |entry: &Entry| ReviewedServer {
            name: entry.name.clone(),
            enabled: entry.enabled,
            replaces: own.iter().any(|own| own.name == entry.name),
            facts: describe(entry, &paths.home),
        };
        files.push(ReviewedFile {
            trusted: store.files.get(&source.path) == Some(&seal),
            servers: servers.clone().map(reviewed).collect(),
            disables: layer.disabled.iter().cloned().collect(),
            problems: layer.problems.iter().cloned().chain(servers.filter_map(fault)).collect(),
            path: source.path.clone(),
        });
        seals.push((source.path, seal));
    }
    let digest = sha256_hex(serde_json::to_vec(&seals)?);
    Ok((Review { workspace, files, digest }, seals))
}

/// Everything that the entry would run, read or send, as it is written.
fn describe(entry: &Entry, home: &Path) -> Vec<(String, String)> {
    let recipe = &entry.recipe;
    let word = |template: &Template| match template.spelled() {
        text if text.is_empty() || text.contains([' ', '"', '\'', '\\']) => format!("{text:?}"),
        text => text,
    };
    let value = |template: &Template| match template.is_command {
        true => format!("the output of running: {}", template.spelled()),
        false => word(template),
    };
    let mut facts = Vec::new();
    let mut note = |label: &str, text: String| facts.push((label.to_owned(), text));
    if recipe.command.is_some() {
        note("runs", recipe.command.iter().chain(&recipe.args).map(word).collect::<Vec<_>>().join(" "));
    }
    for (name, template) in &recipe.env {
        note("env", format!("{name} = {}", template.as_ref().map_or("(unset)".into(), value)));
    }
    if let Some(file) = &recipe.env_file {
        note(
            "env file",
            format!("{}, which sets: {}", word(file), variable_names(file, &recipe.folder, home).join(", ")),
        );
    }
    let oauth = &recipe.oauth;
    let single = [
        ("in", &recipe.cwd),
        ("connects to", &recipe.url),
        ("headers", &recipe.headers_helper),
        ("OAuth id", &oauth.client_id),
        ("OAuth secret", &oauth.client_secret),
        ("OAuth scope", &oauth.scope),
        ("OAuth redirect", &oauth.redirect_uri),
        ("OAuth callback", &oauth.callback_path),
        ("OAuth metadata", &oauth.client_metadata_url),
    ];
    for (label, template) in single {
        template.iter().for_each(|template| note(label, value(template)));
    }
    for (name, template) in &recipe.headers {
        note("header", format!("{name}: {}", value(template)));
    }
    facts
}
