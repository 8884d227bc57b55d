//! What the user is told of each server.

use serde::Serialize;

use super::editor::Editor;

/// What becomes of one of an editor's servers.
#[derive(Serialize)]
pub struct Outcome {
    pub editor: Editor,
    pub name: String,
    pub action: Action,
    pub pool_name: Option<String>,
    pub enabled: bool,
    /// Whether the editor reaches it through an entry of its own, in place of the pool's.
    pub own_entry: bool,
    /// Why it stays or has its own entry, and what will differ.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Moved,
    /// The pool has the same server.
    Merged,
    Stays,
}
