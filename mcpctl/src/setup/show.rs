//! A plan as the user sees it.
//!
//! A diff is drawn from the changed entries with their keys masked, never from a file's text, where any neighbouring
//! line or comment could hold a key.

use mcpd_proto::v1::{Problem, Server, State};
use serde_json::{Value, json};
use similar::TextDiff;

use super::{
    file::{self, Change, FileEdit},
    keys,
    outcome::{Action, Outcome},
    toml,
};
use crate::ui::{self, BAD, BOLD, Cell, DIM, GOOD, NAME, PLAIN, Table, WARN, paint, say, units::count};

/// The changed entries of a file, each whole, with `-` and `+` before the lines that differ.
pub fn diff(edit: &FileEdit) -> String {
    let render = |change: &Change, entry: &Option<Value>| match entry.as_ref().map(keys::masked) {
        None => String::new(),
        Some(entry) if file::is_toml(&edit.path) => {
            toml::edit("", &change.key, &change.name, Some(&entry)).unwrap_or_default()
        }
        Some(entry) => {
            let members = file::fields(&entry).map(|(key, value)| format!("  {}: {}", json!(key), inline(value)));
            format!("{}: {{\n{}\n}}\n", json!(change.name), members.collect::<Vec<_>>().join(",\n"))
        }
    };
    let mut lines = String::new();
    for change in &edit.changes {
        let (before, after) = (render(change, &change.before), render(change, &change.after));
        for line in TextDiff::from_lines(&before, &after).iter_all_changes() {
            lines.push_str(&format!("{}{}", line.tag(), line.value()));
        }
    }
    lines
}

fn inline(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", ")),
        Value::Object(members) => {
            let members = members.iter().map(|(key, value)| format!("{}: {}", json!(key), inline(value)));
            format!("{{ {} }}", members.collect::<Vec<_>>().join(", "))
        }
        _ => value.to_string(),
    }
}

pub fn edit_json(edit: &FileEdit) -> Value {
    json!({ "editor": edit.editor, "path": edit.path.to_string_lossy(), "diff": diff(edit) })
}

pub fn edit(edit: &FileEdit) {
    let owner = edit.editor.map_or_else(|| "mcpd".to_owned(), |editor| editor.to_string());
    say!("{} {}", paint(BOLD, owner), paint(DIM, edit.path.display()));
    for line in diff(edit).lines() {
        let style = [('+', GOOD), ('-', BAD)].into_iter().find(|(sign, _)| line.starts_with(*sign));
        say!("{}", paint(style.map_or(PLAIN, |(_, style)| style), line));
    }
    say!();
}

/// Not a table, which would cut the reasons short.
pub fn outcomes(outcomes: &[Outcome]) {
    for group in outcomes.chunk_by(|one, other| one.editor == other.editor) {
        say!("{}", paint(BOLD, group[0].editor));
        for outcome in group {
            let mut fate = match outcome.action {
                Action::Moved => "moves to the pool",
                Action::Merged => "merges with the same server in the pool",
                Action::Stays => "stays",
            }
            .to_owned();
            if let Some(name) = outcome.pool_name.as_ref().filter(|name| **name != outcome.name) {
                fate.push_str(&format!(" as {name}"));
            }
            if outcome.own_entry {
                fate.push_str(", and keeps an entry of its own");
            } else if outcome.action != Action::Stays && !outcome.enabled {
                fate.push_str(", switched off");
            }
            let style = if outcome.action == Action::Stays { WARN } else { PLAIN };
            let notes =
                if outcome.notes.is_empty() { String::new() } else { format!(": {}", outcome.notes.join("; ")) };
            let name = paint(NAME, ui::one_line(&outcome.name));
            say!("  {name} {}{}", paint(style, ui::one_line(&fate)), ui::one_line(&notes));
        }
    }
    if !outcomes.is_empty() {
        say!();
    }
}

pub fn connections(servers: &[Server]) {
    let mut table = Table::new(["SERVER", "STATE", "TOOLS"]).numbers([2]);
    for server in servers {
        let state = Cell::new(ui::state_style(server.state()), server.state());
        table.row([Cell::new(NAME, &server.name), state, server.tools.into()]);
    }
    if !servers.is_empty() {
        table.print();
    }
    for server in servers.iter().filter(|server| server.state() != State::Ready) {
        let cause = trouble(server);
        if server.state() == State::NeedsLogin { ui::warning(cause) } else { ui::error(cause) }
    }
}

/// Why a server is not ready, with its name.
pub fn trouble(server: &Server) -> String {
    let message = server.error.clone().unwrap_or_else(|| format!("its state is {}", server.state()));
    Problem { message, server: Some(server.name.clone()), ..Problem::default() }.to_string()
}

pub fn keys(names: &[String]) -> String {
    format!("{} ({})", count(names.len(), "literal key"), names.join(", "))
}
