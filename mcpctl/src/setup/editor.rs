//! The editors that can be set up: where each keeps its servers, and how long it waits for them.

use std::{
    env, fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use mcpd_proto::paths::Paths;
use serde::{Deserialize, Serialize};

/// The longest time for a call that is carried over.
pub const HOUR: Duration = Duration::from_secs(3600);

/// In the order in which they get to name a server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Editor {
    Omp,
    ClaudeCode,
    ClaudeDesktop,
    Cursor,
    Vscode,
    Codex,
    Gemini,
    Opencode,
    Zed,
    Windsurf,
}

/// The key of an entry that limits a call, and the unit of its number.
pub struct TimeoutKey {
    pub key: &'static str,
    pub unit: Duration,
}

impl Editor {
    pub fn all() -> &'static [Self] {
        clap::ValueEnum::value_variants()
    }

    /// Its name on the command line.
    pub fn id(self) -> &'static str {
        self.names().0
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Omp => ("omp", "omp"),
            Self::ClaudeCode => ("claude-code", "Claude Code"),
            Self::ClaudeDesktop => ("claude-desktop", "Claude Desktop"),
            Self::Cursor => ("cursor", "Cursor"),
            Self::Vscode => ("vscode", "VS Code"),
            Self::Codex => ("codex", "Codex"),
            Self::Gemini => ("gemini", "Gemini CLI"),
            Self::Opencode => ("opencode", "opencode"),
            Self::Zed => ("zed", "Zed"),
            Self::Windsurf => ("windsurf", "Windsurf"),
        }
    }

    /// The folder of its settings, which it makes on its first run.
    pub fn dir(self, paths: &Paths) -> PathBuf {
        let (home, config) = (&paths.home, &paths.config_home);
        match self {
            Self::Omp => folder_in("PI_CODING_AGENT_DIR").unwrap_or_else(|| home.join(".omp/agent")),
            Self::ClaudeCode => folder_in("CLAUDE_CONFIG_DIR").unwrap_or_else(|| home.join(".claude")),
            Self::ClaudeDesktop => config.join("Claude"),
            Self::Cursor => home.join(".cursor"),
            Self::Vscode => config.join("Code/User"),
            Self::Codex => folder_in("CODEX_HOME").unwrap_or_else(|| home.join(".codex")),
            Self::Gemini => folder_in("GEMINI_CLI_HOME").as_ref().unwrap_or(home).join(".gemini"),
            Self::Opencode => config.join("opencode"),
            Self::Zed => config.join("zed"),
            Self::Windsurf => home.join(".codeium/windsurf"),
        }
    }

    /// The files that hold its user-level servers. Only opencode has several, and there an earlier one wins.
    pub fn files(self, paths: &Paths) -> Vec<PathBuf> {
        let names: &[&str] = match self {
            Self::ClaudeCode => {
                return vec![folder_in("CLAUDE_CONFIG_DIR").as_ref().unwrap_or(&paths.home).join(".claude.json")];
            }
            Self::Omp | Self::Cursor | Self::Vscode => &["mcp.json"],
            Self::ClaudeDesktop => &["claude_desktop_config.json"],
            Self::Codex => &["config.toml"],
            Self::Gemini | Self::Zed => &["settings.json"],
            Self::Opencode => &["opencode.jsonc", "opencode.json"],
            Self::Windsurf => &["mcp_config.json"],
        };
        names.iter().map(|name| self.dir(paths).join(name)).collect()
    }

    pub fn is_installed(self, paths: &Paths) -> bool {
        self.dir(paths).is_dir() || self.files(paths).iter().map(PathBuf::as_path).any(Path::exists)
    }

    /// The top-level key under which its file lists servers.
    pub fn servers_key(self) -> &'static str {
        match self {
            Self::Vscode => "servers",
            Self::Codex => "mcp_servers",
            Self::Opencode => "mcp",
            Self::Zed => "context_servers",
            _ => "mcpServers",
        }
    }

    pub fn timeout_key(self) -> Option<TimeoutKey> {
        let (key, unit) = match self {
            Self::Omp | Self::ClaudeCode | Self::Gemini | Self::Opencode => ("timeout", Duration::from_millis(1)),
            Self::Codex => ("tool_timeout_sec", Duration::from_secs(1)),
            Self::Zed => ("timeout", Duration::from_secs(1)),
            Self::ClaudeDesktop | Self::Cursor | Self::Vscode | Self::Windsurf => return None,
        };
        Some(TimeoutKey { key, unit })
    }

    /// How long it lets a call take when nothing says otherwise. One with no documented limit gets the most.
    pub fn default_timeout(self) -> Duration {
        match self {
            Self::Omp => Duration::from_secs(30),
            Self::ClaudeDesktop | Self::Opencode | Self::Zed => Duration::from_secs(60),
            Self::Codex => Duration::from_secs(300),
            Self::Gemini => Duration::from_secs(600),
            Self::ClaudeCode | Self::Cursor | Self::Vscode | Self::Windsurf => HOUR,
        }
    }

    /// The most tools that it hands to a model.
    pub fn tool_limit(self) -> Option<u32> {
        match self {
            Self::Vscode => Some(128),
            Self::Windsurf => Some(100),
            _ => None,
        }
    }
}

impl fmt::Display for Editor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.names().1)
    }
}

impl TimeoutKey {
    /// The time that a number stands for, up to an hour. Zero sets no limit.
    pub fn read(&self, number: f64) -> Option<Duration> {
        let time = Duration::try_from_secs_f64((number * self.unit.as_secs_f64()).min(HOUR.as_secs_f64())).ok()?;
        Some(if time.is_zero() { HOUR } else { time })
    }

    pub fn write(&self, time: Duration) -> u64 {
        time.div_duration_f64(self.unit).ceil() as u64
    }
}

pub fn folder_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).map(PathBuf::from).filter(|folder| folder.is_absolute())
}
