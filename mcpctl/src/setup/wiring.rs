//! The entries that run `mcpctl connect` in an editor's file.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow};
use serde_json::{Value, json};

use super::{editor::Editor, file::Change};

/// The options of `connect` that take a value.
const OPTIONS: [&str; 5] = ["--except", "--profile", "--workspace", "--discovery", "--names"];

#[derive(Debug, Clone, PartialEq)]
pub struct Wiring {
    pub program: String,
    /// Absent for the whole pool.
    pub server: Option<String>,
    pub except: Vec<String>,
    /// Whatever else the user has added.
    pub options: Vec<String>,
}

impl Wiring {
    pub fn new(program: &str, server: Option<&str>) -> Self {
        Self { program: program.to_owned(), server: server.map(str::to_owned), except: Vec::new(), options: Vec::new() }
    }

    /// Reads an entry of any editor, if it is one of these.
    pub fn of(entry: &Value) -> Option<Self> {
        let words: Vec<&Value> = match &entry["command"] {
            Value::Array(words) => words.iter().collect(),
            program => [program].into_iter().chain(entry["args"].as_array()?).collect(),
        };
        let mut words = words.into_iter().map(Value::as_str).collect::<Option<Vec<_>>>()?.into_iter();
        let mut wiring = Self::new(words.next()?, None);
        if Path::new(&wiring.program).file_name()? != "mcpctl" || words.next()? != "connect" {
            return None;
        }
        while let Some(word) = words.next() {
            if word == "--except" {
                wiring.except.extend(words.next().map(str::to_owned));
            } else if let Some(name) = word.strip_prefix("--except=") {
                wiring.except.push(name.to_owned());
            } else if OPTIONS.contains(&word) {
                wiring.options.extend([word].into_iter().chain(words.next()).map(str::to_owned));
            } else if word.starts_with('-') {
                wiring.options.push(word.to_owned());
            } else {
                wiring.server = Some(word.to_owned());
            }
        }
        Some(wiring)
    }

    /// Whether it names an `mcpctl` that an editor will find, whatever its `PATH`.
    pub fn is_sound(&self) -> bool {
        let program = Path::new(&self.program);
        // A path with a variable in it is the user's own doing, and only the editor can resolve it.
        (program.is_absolute() && program.is_file()) || self.program.contains(['$', '{'])
    }

    /// A new entry in the editor's form.
    pub fn entry(&self, editor: Editor) -> Value {
        let mut entry = match editor {
            Editor::Omp | Editor::ClaudeCode | Editor::Vscode => json!({ "type": "stdio" }),
            Editor::Opencode => json!({ "type": "local" }),
            _ => json!({}),
        };
        self.write_into(editor, &mut entry);
        entry
    }

    /// Sets an entry's command line, and leaves its other keys.
    pub fn write_into(&self, editor: Editor, entry: &mut Value) {
        let mut args = vec!["connect".to_owned()];
        args.extend(self.server.clone());
        args.extend(self.options.iter().cloned());
        for name in &self.except {
            if name.starts_with('-') {
                args.push(format!("--except={name}"));
            } else {
                args.extend(["--except".to_owned(), name.clone()]);
            }
        }
        if editor == Editor::Opencode {
            args.insert(0, self.program.clone());
            entry["command"] = json!(args);
        } else {
            entry["command"] = json!(self.program);
            entry["args"] = json!(args);
        }
    }
}

/// The servers that a change takes out of an editor's entry for the pool.
pub fn new_exceptions(change: &Change) -> Vec<String> {
    let wiring = |entry: &Option<Value>| entry.as_ref().and_then(Wiring::of);
    let Some((before, after)) = wiring(&change.before).zip(wiring(&change.after)) else { return Vec::new() };
    after.except.into_iter().filter(|server| !before.except.contains(server)).collect()
}

/// The absolute path of this program. A link to it on `PATH` is preferred, because a link survives an upgrade that
/// puts each version in a folder of its own.
pub fn own_path() -> anyhow::Result<String> {
    let real = env::current_exe().context("could not find mcpctl's own path")?;
    let search = env::var_os("PATH").unwrap_or_default();
    let mut candidates = env::split_paths(&search).filter(|dir| dir.is_absolute()).map(|dir| dir.join("mcpctl"));
    let path: PathBuf = candidates.find(|path| path.canonicalize().is_ok_and(|target| target == real)).unwrap_or(real);
    path.into_os_string().into_string().map_err(|path| anyhow!("editors cannot be given the path {path:?}: not UTF-8"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_options_that_a_user_added() {
        let entry = json!({ "command": "/bin/mcpctl", "args": ["connect", "--profile", "review", "--except=a"] });
        let mut wiring = Wiring::of(&entry).unwrap();
        assert_eq!(wiring.server, None);
        wiring.except.push("b".to_owned());
        let command = json!(["/bin/mcpctl", "connect", "--profile", "review", "--except", "a", "--except", "b"]);
        assert_eq!(wiring.entry(Editor::Opencode)["command"], command);
        assert_eq!(Wiring::of(&wiring.entry(Editor::Opencode)), Some(wiring));
    }
}
