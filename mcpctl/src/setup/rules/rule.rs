//! Which servers the text of one rule could be about.
//!
//! Where that is in doubt it is about more, which costs an entry in the editor's file. About fewer, it would stop
//! holding.

/// Gemini CLI's own tools that people exclude, and whose names servers don't use.
const GEMINI_TOOLS: [&str; 4] = ["run_shell_command", "google_web_search", "web_fetch", "save_memory"];

#[derive(Debug)]
pub struct Rule {
    pub text: String,
    /// From where the server's name starts, in the spelling of [`plain`].
    stem: String,
    pub reach: Reach,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reach {
    /// The stem is a server's name.
    Server,
    /// The stem is a server's name and then a tool's, with no telling where one ends.
    Tool,
    /// A wildcard follows the stem.
    Prefix,
    /// It goes by a tool's own name on any server, or is a pattern that we can't read.
    Every,
}

impl Rule {
    pub fn new(text: &str, from_server: &str, reach: Reach) -> Self {
        let (stem, reach) =
            from_server.split_once(['*', '?']).map_or((from_server, reach), |(s, _)| (s, Reach::Prefix));
        let mut plain_stem = plain(stem);
        if reach == Reach::Prefix && stem.ends_with('_') {
            plain_stem.push('_');
        }
        Self { text: text.to_owned(), stem: plain_stem, reach }
    }

    /// For an editor that matches a server's name and a tool's apart. In the pool, the first is part of the second.
    pub fn of_pair(text: &str, server: &str, tool: &str) -> Self {
        let survives = server == "*" && (tool.starts_with('*') || is_pool_name(tool));
        if server.starts_with('*') && !survives { Self::every(text) } else { Self::new(text, server, Reach::Server) }
    }

    fn every(text: &str) -> Self {
        Self::new(text, "", Reach::Every)
    }

    fn names(&self, server: &str) -> bool {
        let starts_with_server = self.stem.strip_prefix(server).is_some_and(|rest| rest.starts_with('_'));
        match self.reach {
            Reach::Every => true,
            // A rule for all servers names none, and applies to the pool's entry as to any other.
            Reach::Prefix if self.stem.is_empty() => false,
            // Each editor has its own stand-in for a name with no Latin letter or digit.
            _ if server.is_empty() => true,
            Reach::Server => self.stem == server,
            Reach::Tool => self.stem == server || starts_with_server,
            Reach::Prefix => starts_with_server || server.starts_with(&self.stem),
        }
    }
}

/// The text of the first rule that could be about this server.
pub fn mention<'a>(rules: &'a [Rule], server: &str) -> Option<&'a str> {
    let server = plain(server);
    rules.iter().find(|rule| rule.names(&server)).map(|rule| rule.text.as_str())
}

/// Editors respell names in their own ways; all of those agree on this much.
fn plain(name: &str) -> String {
    let words = name.split(|character: char| !character.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_ascii_lowercase()
}

/// `server` or `server__tool`. Either name may have a `__` of its own, so each could be where the server's ends.
fn qualified(text: &str, name: &str) -> Vec<Rule> {
    let mut servers = name.match_indices("__").map(|(end, _)| &name[..end]).chain([name]);
    let first = servers.next();
    let servers = first.into_iter().chain(servers.filter(|server| !server.contains('*')));
    servers.map(|server| Rule::new(text, server, Reach::Server)).collect()
}

/// `mcp__server` and `mcp__server__tool`.
pub fn in_claude_permission(text: &str) -> Vec<Rule> {
    text.strip_prefix("mcp__").map(|name| qualified(text, name)).unwrap_or_default()
}

/// `mcp_server_tool`, and the older `server__tool`.
pub fn in_gemini_name(text: &str) -> Vec<Rule> {
    let unprefixed = text.strip_prefix("mcp_");
    if let Some(tool) = unprefixed.and_then(|rest| rest.strip_prefix("*_")).or(text.strip_prefix("*__")) {
        return vec![Rule::of_pair(text, "*", tool)];
    }
    let mut rules = if text.contains("__") { qualified(text, text) } else { Vec::new() };
    rules.extend(unprefixed.map(|rest| Rule::new(text, rest, Reach::Tool)));
    rules
}

/// Gemini CLI excludes a bare name from every server, as well as from its own tools, which also go by their classes.
pub fn in_gemini_exclusion(text: &str) -> Option<Rule> {
    let is_its_own = GEMINI_TOOLS.contains(&text) || text.ends_with("Tool") || text.contains('(');
    (!is_its_own && in_gemini_name(text).is_empty()).then(|| Rule::every(text))
}

/// Cursor's hooks know a tool as `MCP:tool`, without its server.
pub fn in_cursor_matcher(text: &str) -> Option<Rule> {
    let mut tools = text.split("MCP:").skip(1);
    tools.any(|tool| !takes_anything(tool) && !is_pool_name(tool)).then(|| Rule::every(text))
}

/// A rule on such a name was written for the pool, and would stop holding if its server left that.
fn is_pool_name(tool: &str) -> bool {
    tool.contains("__")
}

/// A hook's regular expression, in which a server's name follows `prefix`.
pub fn in_matcher(text: &str, prefix: &str) -> Vec<Rule> {
    let mut rules = Vec::new();
    for pattern in text.match_indices(prefix).map(|(start, _)| &text[start + prefix.len()..]) {
        let alternatives = group_at_start(pattern).map_or(vec![pattern], |group| group.split('|').collect());
        for pattern in alternatives.into_iter().filter(|pattern| !takes_anything(pattern)) {
            match literal_start(pattern) {
                "" => rules.push(Rule::every(text)),
                start => rules.extend(qualified(text, &format!("{start}*"))),
            }
        }
    }
    rules
}

/// Whether a pattern starts by passing over any text, and so also over what the pool puts before a name.
fn takes_anything(pattern: &str) -> bool {
    pattern.is_empty() || [".*", ".+", "*", "|", ")"].iter().any(|start| pattern.starts_with(start))
}

/// The inside of the group that a pattern starts with, if it holds no other and can't be left out.
fn group_at_start(pattern: &str) -> Option<&str> {
    let (inside, after) = pattern.strip_prefix("(?:").or(pattern.strip_prefix('('))?.split_once(')')?;
    let is_optional = after.starts_with(['?', '*', '{']) || inside.split('|').any(str::is_empty);
    (!inside.contains('(') && !is_optional).then_some(inside)
}

/// What every match of a pattern starts with.
fn literal_start(pattern: &str) -> &str {
    let end = pattern.find(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c)).unwrap_or(pattern.len());
    let last_is_optional = pattern[end..].starts_with(['?', '*', '{']);
    &pattern[..end.saturating_sub(last_is_optional.into())]
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: &str = "git GitHub git.lab time web-mcp a__b";

    fn named(rules: impl IntoIterator<Item = Rule>) -> String {
        let rules: Vec<_> = rules.into_iter().collect();
        ALL.split(' ').filter(|server| mention(&rules, server).is_some()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_name_or_a_glob_names_the_servers_that_it_could_match() {
        for (text, servers) in [
            ("mcp__git_lab__merge", "git.lab"),
            ("mcp__git", "git"),
            ("mcp__git__*", "git"),
            ("mcp__web-mcp__run", "web-mcp"),
            ("mcp__a__b__run", "a__b"),
            ("Bash(git push:*)", ""),
            ("mcp__*", ""),
        ] {
            assert_eq!(named(in_claude_permission(text)), servers, "{text}");
        }
        for (text, servers) in [
            ("mcp_time_now", "time"),
            ("github__delete", "GitHub"),
            ("web-mcp__run", "web-mcp"),
            ("mcp_*_delete", ALL),
            ("*__delete", ALL),
            ("mcp_*", ""),
            ("*__*", ""),
        ] {
            assert_eq!(named(in_gemini_name(text)), servers, "{text}");
        }
        assert_eq!(named([Rule::new("", "git*", Reach::Tool)]), "git GitHub git.lab");
        assert_eq!(named([Rule::new("", "github_*", Reach::Tool)]), "GitHub");
        assert!(mention(&[Rule::new("", "日本", Reach::Server)], "日本").is_some());
    }

    #[test]
    fn a_regular_expression_names_at_least_the_servers_that_it_could_match() {
        for (text, servers) in [
            ("Edit|mcp__git__.*|time", "git"),
            ("mcp__(time|GitHub)__.*", "GitHub time"),
            ("^mcp__(?:time|GitHub)__", "GitHub time"),
            ("mcp__web-mcp__.*", "web-mcp"),
            ("mcp__git(hub|_lab)__.*", "git GitHub git.lab"),
            ("mcp__times?__.*", "time"),
            ("mcp__(plugin_x_)?time__.*", ALL),
            ("mcp__[^_]+__write", ALL),
            ("mcp__.*__write.*", ""),
            ("mcp__.*|Bash", ""),
        ] {
            assert_eq!(named(in_matcher(text, "mcp__")), servers, "{text}");
        }
        assert_eq!(named(in_matcher("mcp_(github|time)_.*", "mcp_")), "GitHub time");
    }

    #[test]
    fn a_tool_s_own_name_is_about_every_server() {
        assert_eq!(named([Rule::of_pair("", "*", "delete")]), ALL);
        assert_eq!(named([Rule::of_pair("", "*", "*"), Rule::of_pair("", "*", "*delete*")]), "");
        assert_eq!(named(in_cursor_matcher("Shell|MCP:delete")), ALL);
        assert_eq!(named(in_cursor_matcher("Shell|MCP:.*")), "");
        assert_eq!(
            named(in_cursor_matcher("MCP:git__push").into_iter().chain([Rule::of_pair("", "*", "git__push")])),
            ""
        );
        assert_eq!(named(in_gemini_exclusion("write_file")), ALL);
        assert_eq!(named(["web_fetch", "ShellTool(rm)", "mcp_x_y"].into_iter().filter_map(in_gemini_exclusion)), "");
    }
}
