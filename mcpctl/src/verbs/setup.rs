use std::process::ExitCode;

use anyhow::{Context, ensure};
use mcpd_proto::{
    paths::Paths,
    v1::{Server, State},
};
use serde_json::{Value, json};

use crate::{
    edit,
    failure::{Usage, verdict},
    launch,
    selection::Workspace,
    setup::{apply, backup::Backups, editor::Editor, keyring, listener::Listener, plan::Plan, show, undo::Undo},
    ui::{self, Format, note, say},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  mcpctl setup\n  mcpctl setup codex cursor --dry-run\n  mcpctl setup --undo")]
pub struct Args {
    /// The editors to set up [default: all that are installed]
    #[arg(value_name = "EDITOR")]
    editors: Vec<Editor>,
    /// Agree to the changes, and to moving keys into the keyring
    #[arg(long, short)]
    yes: bool,
    /// Show the changes, and make none
    #[arg(long)]
    dry_run: bool,
    /// Leave an entry for each server under its old name, in place of one for the pool
    #[arg(long)]
    per_server: bool,
    /// Leave literal keys in the main file
    #[arg(long)]
    no_keyring: bool,
    /// Put back what setup changed
    #[arg(long, conflicts_with_all = ["per_server", "no_keyring"])]
    undo: bool,
    #[command(flatten)]
    workspace: Workspace,
    #[command(flatten)]
    format: Format,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        if self.format.json && !self.yes && !self.dry_run {
            return Err(Usage("--json shows no diff to agree to; add --yes or --dry-run".to_owned()).into());
        }
        let backups = Backups::new(&launch::find()?);
        if self.undo { self.undo(&backups) } else { self.set_up(&backups) }
    }

    fn set_up(&self, backups: &Backups) -> anyhow::Result<ExitCode> {
        let paths = Paths::from_env()?;
        let workspace = self.workspace.resolve()?;
        let stored = backups.stored()?;
        let listener = Listener::new(&paths, edit::running_status()?.as_ref());
        let mut plan = Plan::make(&paths, &listener, &self.chosen(&paths)?, self.per_server, &stored)?;
        apply::rehearse(&plan.edits)?;

        let mut shown = plan.edits.clone();
        let keys =
            if self.no_keyring { vec![] } else { keyring::extract(&mut shown, |name| !stored.0.contains_key(name)) };
        let mut key_names: Vec<_> = keys.into_iter().map(|secret| secret.name).collect();
        if !self.format.json {
            shown.iter().for_each(show::edit);
            show::outcomes(&plan.outcomes);
        }
        for (editor, cause) in &plan.skipped {
            ui::error(format!("{editor} is left as it is: {cause}"));
        }
        for (editor, cause) in &plan.unguarded {
            ui::warning(format!("{editor} may get the pool's new servers past its own rules: {cause}"));
        }

        let (mut backup, mut connections) = (None, Ok(Vec::new()));
        if self.goes_ahead(plan.edits.len())? {
            let question = format!("Move {} into the keyring?", show::keys(&key_names));
            let wanted = !key_names.is_empty() && (self.yes || ui::confirm(&question)?);
            let secrets = if wanted { apply::store_keys(&mut plan.edits, &stored)? } else { Vec::new() };
            let folder = apply::write(backups, &plan.edits, &secrets)?;
            note!("Wrote {}. `mcpctl setup --undo` puts them back.", ui::units::count(plan.edits.len(), "file"));
            let holding = if secrets.is_empty() { "" } else { ", which still hold the literal keys," };
            note!("The backups{holding} are in {}.", ui::clean(&folder.to_string_lossy()));
            connections = apply::connect(plan.arrivals(), &workspace);
            key_names = secrets.into_iter().map(|secret| secret.name).collect();
            (backup, shown) = (Some(folder), plan.edits.clone());
        }

        let servers = connections.as_deref().unwrap_or_default();
        if self.format.json {
            let skipped = plan.skipped.iter().map(|(editor, cause)| json!({ "editor": editor, "error": cause }));
            ui::print_json(&json!({
                "applied": backup.is_some(),
                "main_file": plan.main_file,
                "servers": plan.outcomes,
                "files": shown.iter().map(show::edit_json).collect::<Value>(),
                "skipped": skipped.collect::<Value>(),
                "secrets": key_names,
                "backup": backup,
                "connections": servers.iter().map(connection_json).collect::<Value>(),
            }))?;
        } else if backup.is_some() {
            show::connections(servers);
            note!("Restart the editors that are running.");
        }
        let all_work = servers.iter().all(|server| matches!(server.state(), State::Ready | State::NeedsLogin));
        if !all_work {
            let (folder, file) = (ui::clean(&workspace), ui::one_line(&plan.main_file.to_string_lossy()));
            note!("The servers were tried in {folder}. Mend them in {file} and run `mcpctl reconnect NAME`, or undo.");
        }
        connections.context("the files are written, but the servers could not be tried")?;
        Ok(verdict(all_work && plan.skipped.is_empty()))
    }

    fn undo(&self, backups: &Backups) -> anyhow::Result<ExitCode> {
        let undo = Undo::plan(backups, &self.editors)?;
        let files = undo.files.iter().map(|file| {
            let mut shown = show::edit_json(&file.edit);
            (shown["exact"], shown["kept"]) = (file.is_exact.into(), json!(file.kept));
            shown
        });
        let files: Value = files.collect();
        for file in undo.files.iter().filter(|_| !self.format.json) {
            show::edit(&file.edit);
            let path = file.edit.path.display();
            if !file.is_exact {
                say!("{} was edited since, so only setup's entries in it change.\n", ui::clean(&path.to_string()));
            }
            for name in &file.kept {
                ui::warning(format!("{name:?} in {path} stays as you edited it"));
            }
        }
        let applied = self.goes_ahead(undo.files.len())?;
        if applied {
            let (count, is_complete) = (ui::units::count(undo.files.len(), "file"), undo.is_complete);
            undo.apply(backups)?;
            let rest = if is_complete { "" } else { " The main file keeps its servers for the other editors." };
            note!("Restored {count}.{rest}");
            edit::reload(&self.workspace.resolve()?)?;
        }
        if self.format.json {
            ui::print_json(&json!({ "applied": applied, "files": files }))?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn chosen(&self, paths: &Paths) -> anyhow::Result<Vec<Editor>> {
        if !self.editors.is_empty() {
            return Ok(self.editors.clone());
        }
        let installed: Vec<_> = Editor::all().iter().copied().filter(|editor| editor.is_installed(paths)).collect();
        let names = Editor::all().iter().map(|editor| editor.id()).collect::<Vec<_>>().join(", ");
        ensure!(!installed.is_empty(), "no editor's settings were found; name one to set it up anyway: {names}");
        Ok(installed)
    }

    /// Whether to change this many files. A no at the prompt is a failure, so that `setup && …` stops.
    fn goes_ahead(&self, files: usize) -> anyhow::Result<bool> {
        if files == 0 || self.dry_run {
            note!("{}", if files == 0 { "Nothing to change." } else { "A dry run: nothing was changed." });
            return Ok(false);
        }
        let question = format!("Change {}?", ui::units::count(files, "file"));
        ensure!(self.yes || ui::confirm(&question)?, "nothing was changed");
        Ok(true)
    }
}

fn connection_json(server: &Server) -> Value {
    json!({ "name": server.name, "state": server.state().to_string(), "tools": server.tools, "error": server.error })
}
