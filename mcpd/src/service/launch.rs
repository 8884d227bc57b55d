//! How this daemon was launched, so that `mcpctl` can do the same again.

use std::{
    collections::BTreeMap,
    env,
    path::{self, Path, PathBuf},
};

use mcpd_proto::{
    paths,
    record::{Launch, ON_DEMAND, Origin, SETTINGS},
};

pub fn origin() -> Origin {
    // Terminals run as units too and pass most of systemd's variables on, so those prove nothing.
    let names_us = |name| env::var(name).is_ok_and(|pid| pid.parse() == Ok(std::process::id()));
    if env::var_os(ON_DEMAND).is_some() {
        Origin::OnDemand
    } else if env::var_os("NOTIFY_SOCKET").is_some() || names_us("SYSTEMD_EXEC_PID") || names_us("LISTEN_PID") {
        Origin::Systemd
    } else {
        Origin::ByHand
    }
}

pub fn describe(config: Option<&Path>) -> Option<Launch> {
    let args = env::args_os().skip(1).map(|arg| arg.into_string().ok()).collect::<Option<_>>()?;
    let setting = |name: &str| Some((name.to_owned(), env::var(name).ok().filter(|value| !value.is_empty())?));
    let mut env: BTreeMap<_, _> = SETTINGS.into_iter().chain(["PATH"]).filter_map(setting).collect();

    let from_env = env.get("MCPD_CONFIG").or(env.get("OMLX_MCP_CONFIG")).map(PathBuf::from);
    let mut config = config.map(Path::to_owned).or(from_env).and_then(|file| locate(&file));
    // Only a person's own start looks for ./mcp.json, so name it for the starts that follow.
    if config.is_none() && origin() == Origin::ByHand && Path::new("mcp.json").is_file() {
        let file = path::absolute("mcp.json").ok()?;
        env.insert("MCPD_CONFIG".to_owned(), file.to_str()?.to_owned());
        config = Some(file);
    }
    let origin = env::var(ON_DEMAND).ok().and_then(|first| serde_json::from_str(&first).ok()).unwrap_or_else(origin);
    Some(Launch { origin, args, cwd: env::current_dir().ok()?, env, config })
}

/// The file that the config loader takes this path for. A unit file or `--config=~/…` leaves the tilde as it is.
fn locate(file: &Path) -> Option<PathBuf> {
    match file.strip_prefix("~") {
        Ok(rest) => Some(paths::home().ok()?.join(rest)),
        Err(_) => path::absolute(file).ok(),
    }
}
