//! An editor's own rules that go by a server's name, and so would miss that server's tools in the pool.

mod rule;

use std::{collections::BTreeSet, fs, path::Path};

use mcpd_proto::paths::Paths;
use serde_json::Value;

use self::rule::{Reach, Rule, mention};
use super::{
    editor::{Editor, folder_in},
    file::{self, fields, items, strings},
};

#[derive(Debug, Default)]
pub struct Rules {
    /// They deny, ask or select, so they must keep applying.
    guards: Vec<Rule>,
    /// They spare the user a question, so losing one is safe.
    approvals: Vec<Rule>,
    /// Servers that are switched off from outside their entry.
    off: Vec<String>,
    /// The only names that the editor will connect to.
    only: Option<Vec<String>>,
    /// Claude Code's rules that refuse a server by its command or its URL.
    blocked: Vec<Value>,
    /// Why the editor would not run `mcpctl` in the place of any server.
    no_moves: Option<&'static str>,
    /// Why the editor can have no entry for the whole pool.
    pub no_pool: Option<String>,
    /// Servers of projects' files that the editor restricts. mcpd serves those too, once the project is trusted.
    pub restricted_in_projects: Vec<String>,
}

impl Rules {
    /// `settings` is the content of the files that list the editor's servers.
    pub fn read(editor: Editor, paths: &Paths, settings: &[Value]) -> anyhow::Result<Self> {
        let (mut rules, dir) = (Self::default(), &editor.dir(paths));
        for settings in settings {
            match editor {
                Editor::Omp => rules.read_omp(dir, settings)?,
                Editor::ClaudeCode => rules.read_claude_code(dir, settings)?,
                Editor::Cursor => rules.read_cursor(dir, paths)?,
                Editor::Vscode => rules.read_vscode(dir)?,
                Editor::Codex => rules.read_codex(dir, settings)?,
                Editor::Gemini => rules.read_gemini(dir, settings)?,
                Editor::Opencode => rules.read_opencode(settings),
                Editor::Zed => rules.read_zed(settings),
                // Windsurf's rules are inside the server's entry.
                Editor::Windsurf | Editor::ClaudeDesktop => {}
            }
        }
        if let Some(rule) = rules.guards.iter().find(|rule| rule.reach == Reach::Every) {
            rules.no_pool = Some(format!("the rule {} would miss tools under their names in the pool", rule.text));
        }
        Ok(rules)
    }

    /// Takes on the rules of an editor that reads the same file.
    pub fn join(&mut self, other: Self) {
        self.guards.extend(other.guards);
        // The server must stay on for this editor, and keep the name by which it is off for the other.
        self.guards.extend(other.off.iter().map(|name| Rule::new(name, name, Reach::Server)));
        self.approvals.extend(other.approvals);
        self.blocked.extend(other.blocked);
        self.no_moves = self.no_moves.or(other.no_moves);
        self.restricted_in_projects.extend(other.restricted_in_projects);
        self.no_pool = self.no_pool.take().or(other.no_pool);
    }

    /// A rule that must keep applying to this server.
    pub fn guard_of(&self, server: &str) -> Option<&str> {
        mention(&self.guards, server)
    }

    pub fn approval_of(&self, server: &str) -> Option<&str> {
        mention(&self.approvals, server)
    }

    pub fn switches_off(&self, server: &str) -> bool {
        let listed = |names: &[String]| names.iter().any(|name| name.eq_ignore_ascii_case(server));
        listed(&self.off) || self.only.as_ref().is_some_and(|only| !listed(only))
    }

    /// Whether the editor refuses what this entry runs or dials, which it could not see behind `mcpctl`.
    pub fn blocks(&self, entry: &Value) -> bool {
        let command = || entry["command"].as_str().into_iter().chain(strings(&entry["args"]));
        let fits = |url: &str, pattern: &str| pattern.split('*').all(|piece| url.contains(piece.trim_end_matches('/')));
        self.blocked.iter().any(|rule| match entry["url"].as_str() {
            Some(url) => rule["serverUrl"].as_str().is_some_and(|pattern| fits(url, pattern)),
            None => rule["serverCommand"].is_array() && strings(&rule["serverCommand"]).eq(command()),
        })
    }

    /// Why an entry of the editor's own has to stay as it is.
    pub fn obstacle(&self, entry: &Value) -> Option<&'static str> {
        self.no_moves.or(self.blocks(entry).then_some("`deniedMcpServers` goes by its command or URL"))
    }

    fn read_omp(&mut self, dir: &Path, settings: &Value) -> anyhow::Result<()> {
        self.off.extend(strings(&settings["disabledServers"]).map(str::to_owned));
        // Its settings are YAML. Any tool that they name counts, whatever they say of it.
        for name in ["config.yml", "config.yaml"] {
            let text = file::read(&dir.join(name))?.unwrap_or_default();
            let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
            for word in lines.flat_map(|line| line.split([' ', '"', '\'', ',', '[', ']', '{', '}'])) {
                self.guards.extend(word.strip_prefix("mcp__").map(|rest| Rule::new(word, rest, Reach::Tool)));
                self.off.extend(word.strip_prefix("mcp:").map(str::to_owned));
            }
        }
        Ok(())
    }

    fn read_claude_code(&mut self, dir: &Path, state: &Value) -> anyhow::Result<()> {
        let mut folders = vec![dir.to_owned()];
        let mut in_projects = Vec::new();
        let mut refused = BTreeSet::new();
        for (project, project_state) in fields(&state["projects"]) {
            folders.push(Path::new(project).join(".claude"));
            in_projects.push(file::load(&Path::new(project).join(".mcp.json")).unwrap_or_default());
            refused.extend(strings(&project_state["disabledMcpjsonServers"]).map(str::to_owned));
            self.guard_by_name("disabledMcpServers", strings(&project_state["disabledMcpServers"]));
        }
        let files = folders.iter().flat_map(|folder| ["settings.json", "settings.local.json"].map(|n| folder.join(n)));
        for path in files.filter(|path| path.is_file()) {
            let settings = file::load(&path)?;
            let permissions = &settings["permissions"];
            let guards = strings(&permissions["deny"]).chain(strings(&permissions["ask"]));
            self.guards.extend(guards.flat_map(rule::in_claude_permission));
            self.guards.extend(matchers(&settings).flat_map(|matcher| rule::in_matcher(matcher, "mcp__")));
            self.approvals.extend(strings(&permissions["allow"]).flat_map(rule::in_claude_permission));
            let denied = items(&settings["deniedMcpServers"]).filter_map(|rule| rule["serverName"].as_str());
            if path == dir.join("settings.json") {
                self.off.extend(denied.map(str::to_owned));
            } else {
                self.guard_by_name("deniedMcpServers", denied);
            }
            self.blocked.extend(items(&settings["deniedMcpServers"]).cloned());
            refused.extend(strings(&settings["disabledMcpjsonServers"]).map(str::to_owned));
            if settings["allowedMcpServers"].is_array() {
                self.no_pool = Some("its `allowedMcpServers` admits only the servers that it lists".to_owned());
            }
            if items(&settings["allowedMcpServers"]).any(|rule| rule["serverName"].is_null()) {
                self.no_moves = Some("`allowedMcpServers` admits servers by their commands or URLs");
            }
        }
        let is_restricted = |(name, entry): &(&String, &Value)| {
            refused.contains(*name) || self.guard_of(name).is_some() || self.switches_off(name) || self.blocks(entry)
        };
        let servers = in_projects.iter().flat_map(|file| fields(&file["mcpServers"]));
        let restricted: BTreeSet<_> = servers.filter(is_restricted).map(|(name, _)| name.clone()).collect();
        self.restricted_in_projects.extend(restricted);
        Ok(())
    }

    /// For servers that one project switches off, and that must stay on in the others.
    fn guard_by_name<'a>(&mut self, key: &str, names: impl Iterator<Item = &'a str>) {
        self.guards.extend(names.map(|name| Rule::new(&format!("{key}: {name}"), name, Reach::Server)));
    }

    fn read_cursor(&mut self, dir: &Path, paths: &Paths) -> anyhow::Result<()> {
        let rule = |text: &str, pair: &str| {
            let (server, tool) = pair.split_once([':', ',']).unwrap_or((pair, "*"));
            Rule::of_pair(text, server.trim(), tool.trim())
        };
        // Which of these its command line reads depends on the environment that it is started in.
        let folders = [dir.to_owned(), paths.config_home.join("cursor")];
        for folder in folders.into_iter().chain(folder_in("CURSOR_CONFIG_DIR")) {
            let command_line = file::load(&folder.join("cli-config.json"))?;
            for (list, rules) in [("deny", &mut self.guards), ("allow", &mut self.approvals)] {
                let texts = strings(&command_line["permissions"][list]);
                rules.extend(
                    texts.filter_map(|text| Some(rule(text, text.strip_prefix("Mcp(")?.trim_end_matches(')')))),
                );
            }
        }
        let permissions = file::load(&dir.join("permissions.json"))?;
        self.approvals.extend(strings(&permissions["mcpAllowlist"]).map(|text| rule(text, text)));
        self.guards.extend(matchers(&file::load(&dir.join("hooks.json"))?).filter_map(rule::in_cursor_matcher));
        Ok(())
    }

    /// Its other rules are inside the server's entry.
    fn read_codex(&mut self, dir: &Path, settings: &Value) -> anyhow::Result<()> {
        let hooks = file::load(&dir.join("hooks.json"))?;
        let matchers = matchers(settings).chain(matchers(&hooks));
        self.guards.extend(matchers.flat_map(|matcher| rule::in_matcher(matcher, "mcp__")));
        Ok(())
    }

    fn read_vscode(&mut self, dir: &Path) -> anyhow::Result<()> {
        let settings = file::load(&dir.join("settings.json"))?;
        let always_asked = fields(&settings["chat.tools.eligibleForAutoApproval"]).filter(|(_, may)| **may == false);
        let rule = |tool: &str| Some(Rule::new(tool, tool.rsplit_once('/')?.0, Reach::Server));
        self.guards.extend(always_asked.filter_map(|(tool, _)| rule(tool)));
        Ok(())
    }

    fn read_gemini(&mut self, dir: &Path, settings: &Value) -> anyhow::Result<()> {
        self.off.extend(strings(&settings["mcp"]["excluded"]).map(str::to_owned));
        let enablement = file::load(&dir.join("mcp-server-enablement.json"))?;
        self.off.extend(fields(&enablement).filter(|(_, state)| state["enabled"] == false).map(|(n, _)| n.clone()));
        if items(&settings["mcp"]["allowed"]).next().is_some() {
            self.only = Some(strings(&settings["mcp"]["allowed"]).map(str::to_owned).collect());
            self.no_pool = Some("its `mcp.allowed` admits only the servers that it lists".to_owned());
        }
        let tools = &settings["tools"];
        let guards = strings(&tools["exclude"]).chain(strings(&tools["confirmationRequired"]));
        self.guards.extend(guards.flat_map(rule::in_gemini_name));
        self.guards.extend(strings(&tools["exclude"]).filter_map(rule::in_gemini_exclusion));
        for matcher in matchers(settings) {
            self.guards.extend(rule::in_matcher(matcher, "mcp_"));
            self.guards.extend(matcher.split('|').flat_map(rule::in_gemini_name));
        }
        self.approvals.extend(strings(&tools["allowed"]).flat_map(rule::in_gemini_name));

        let policies = fs::read_dir(dir.join("policies")).into_iter().flatten().flatten().map(|entry| entry.path());
        for path in policies.filter(|path| path.extension().is_some_and(|extension| extension == "toml")) {
            for policy in items(&file::load(&path)?["rule"]) {
                let rules = if policy["decision"] == "allow" { &mut self.approvals } else { &mut self.guards };
                let tools: Vec<_> = strings(&policy["toolName"]).chain(policy["toolName"].as_str()).collect();
                match policy["mcpName"].as_str() {
                    Some("*") => {
                        rules
                            .extend(tools.iter().map(|tool| Rule::of_pair(&format!("toolName = {tool:?}"), "*", tool)));
                    }
                    Some(name) => rules.push(Rule::new(&format!("mcpName = {name:?}"), name, Reach::Server)),
                    None => rules.extend(tools.into_iter().flat_map(rule::in_gemini_name)),
                }
            }
        }
        Ok(())
    }

    /// Its rules may deny everything and allow some, so an `allow` counts as well.
    fn read_opencode(&mut self, settings: &Value) {
        let agents = fields(&settings["agent"]).chain(fields(&settings["mode"])).map(|(_, agent)| agent);
        for holder in [settings].into_iter().chain(agents) {
            let patterns = fields(&holder["tools"]).chain(fields(&holder["permission"])).map(|(pattern, _)| pattern);
            let of_servers = patterns.filter(|pattern| pattern.contains(['_', '*']));
            self.guards.extend(of_servers.map(|pattern| Rule::new(pattern, pattern, Reach::Tool)));
        }
    }

    fn read_zed(&mut self, settings: &Value) {
        let agent = &settings["agent"];
        for (tool, permission) in fields(&agent["tool_permissions"]["tools"]) {
            let Some((server, _)) = tool.strip_prefix("mcp:").and_then(|rest| rest.rsplit_once(':')) else { continue };
            let only_allows = *permission == serde_json::json!({ "default": "allow" });
            let rules = if only_allows { &mut self.approvals } else { &mut self.guards };
            rules.push(Rule::new(tool, server, Reach::Server));
        }
        for (profile, choices) in fields(&agent["profiles"]) {
            let rule = |name: &str| Rule::new(&format!("agent.profiles.{profile}"), name, Reach::Server);
            self.guards.extend(fields(&choices["context_servers"]).map(|(name, _)| rule(name)));
        }
    }
}

/// The tool patterns of hooks, which can refuse a call.
fn matchers(settings: &Value) -> impl Iterator<Item = &str> {
    fields(&settings["hooks"]).flat_map(|(_, hooks)| items(hooks)).filter_map(|hook| hook["matcher"].as_str())
}
