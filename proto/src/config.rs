//! What `mcpctl`, which has no config reader of its own, knows of the format, and what `mcpd config …` prints for it.

use std::{
    env, io,
    path::{self, Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::v1::{Problem, Severity};

/// The newest `version` of a config file that this release understands.
pub const FORMAT_VERSION: u32 = 1;
/// The limit of a config file, in bytes.
pub const LARGEST_FILE: u64 = 16 << 20;
/// The keys that servers may stand under: mcpd's own, then those of editors.
pub const SERVER_KEYS: &[&str] = &["mcpServers", "servers", "mcp_servers", "context_servers", "mcp"];
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
pub const DEFAULT_STARTUP_TIMEOUT: Duration = Duration::from_secs(120);

/// The main file that the environment names.
pub fn named_by_variable() -> Option<PathBuf> {
    ["MCPD_CONFIG", "OMLX_MCP_CONFIG"].into_iter().filter_map(env::var_os).find(|path| !path.is_empty()).map(Into::into)
}

/// The main file of a daemon that doesn't use the default one. Only a person's own start looks for `./mcp.json`.
pub fn chosen_main_file(explicit: Option<PathBuf>, by_hand: bool, home: &Path) -> Option<io::Result<PathBuf>> {
    let nearby = || Some(PathBuf::from("mcp.json")).filter(|file| by_hand && file.exists());
    let file = explicit.or_else(named_by_variable).or_else(nearby)?;
    // A unit file or `--config=~/…` leaves the tilde to us.
    Some(path::absolute(file.strip_prefix("~").map_or(file.clone(), |rest| home.join(rest))))
}

/// The one wording of `max_message_size`, on every transport.
pub fn too_large(limit: usize) -> String {
    const MIB: usize = 1 << 20;
    let size = if limit.is_multiple_of(MIB) { format!("{} MiB", limit / MIB) } else { format!("{limit} bytes") };
    format!("the message is larger than the limit of {size}; `max_message_size` in the config raises it")
}

pub fn is_variable_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit()) && text.chars().all(is_name_character)
}

pub fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// What the config files say, with nothing run.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    /// Whether or not it exists.
    pub main_file: PathBuf,
    /// The files that exist, lowest layer first.
    pub files: Vec<PathBuf>,
    /// The user's servers, then the project's.
    pub servers: Vec<ServerSummary>,
    /// Those of the files, and the fault of each server that has one.
    pub problems: Vec<Problem>,
}

impl Report {
    pub fn errors(&self) -> impl Iterator<Item = &Problem> {
        self.problems.iter().filter(|problem| problem.severity() == Severity::Error)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ServerSummary {
    pub name: String,
    pub file: PathBuf,
    pub line: u32,
    pub enabled: bool,
}

/// What a project's files would run.
#[derive(Debug, Serialize, Deserialize)]
pub struct Review {
    pub workspace: PathBuf,
    pub files: Vec<ReviewedFile>,
    /// Stands for exactly what was reviewed, so that nothing else can be trusted in its place.
    pub digest: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReviewedFile {
    pub path: PathBuf,
    pub trusted: bool,
    pub servers: Vec<ReviewedServer>,
    /// The names under its `disabledServers`.
    pub disables: Vec<String>,
    pub problems: Vec<Problem>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReviewedServer {
    pub name: String,
    pub enabled: bool,
    /// Whether it takes the place of one of the user's own servers.
    pub replaces: bool,
    /// A label and its text, such as "runs" and the command line.
    pub facts: Vec<(String, String)>,
}
