//! Works out every change before any is made.

use std::path::PathBuf;

use mcpd_proto::paths::Paths;

use super::{
    editor::Editor,
    file::{self, FileEdit},
    keyring::Stored,
    listener::Listener,
    outcome::Outcome,
    pool::{Member, Place, Pool},
    rewire::{Mode, Move, Rewiring},
    survey::{Kind, Survey},
    wiring,
};
use crate::{edit::MainFile, failure};

#[derive(Default)]
pub struct Plan {
    pub main_file: PathBuf,
    /// In the order in which to write them: no server leaves an editor before the main file has it.
    pub edits: Vec<FileEdit>,
    pub outcomes: Vec<Outcome>,
    /// Editors that are left as they are because their files can't be read or written, and the cause.
    pub skipped: Vec<(Editor, String)>,
    /// Editors whose rules may not hold for the servers that the pool gains, and the cause.
    pub unguarded: Vec<(Editor, String)>,
}

impl Plan {
    /// Editors beyond the `chosen` are changed only to keep their rules holding for the servers that the pool gains.
    pub fn make(
        paths: &Paths,
        listener: &Listener,
        chosen: &[Editor],
        per_server: bool,
        stored: &Stored,
    ) -> anyhow::Result<Self> {
        let main = MainFile::look()?;
        let mut plan = Self { main_file: main.path.clone(), ..Self::default() };
        let mut surveys = Vec::new();
        for &editor in Editor::all() {
            let mode = if chosen.contains(&editor) { Mode::Chosen { per_server } } else { Mode::Bystander };
            match Survey::of(editor, paths, listener) {
                Ok(survey) if survey.is_read_only() => {
                    if mode != Mode::Bystander {
                        plan.skipped.push((editor, format!("{} is read-only", survey.path.display())));
                    }
                    surveys.push((survey, Mode::Untouchable));
                }
                Ok(survey) => surveys.push((survey, mode)),
                Err(error) if mode != Mode::Bystander => plan.skipped.push((editor, failure::describe(&error))),
                Err(error) => plan.unguarded.push((editor, failure::describe(&error))),
            }
        }
        let mut surveys = one_for_each_file(surveys);
        surveys.iter_mut().for_each(|(survey, mode)| mode.keep_switched_off(survey));

        let mut pool = present_pool(&main, &surveys, stored)?;
        let moves: Vec<_> = surveys.iter().map(|(survey, mode)| admit(&mut pool, survey, *mode)).collect();
        let program = wiring::own_path()?;
        let mut last = vec![FileEdit { editor: None, path: main.path.clone(), changes: pool.changes() }];
        for ((survey, mode), moves) in surveys.iter().zip(&moves) {
            if *mode == Mode::Untouchable {
                let (changes, _) = Rewiring::new(survey, Mode::Bystander, &pool.members, moves, &program).run();
                plan.unguarded.extend(changes.iter().flat_map(wiring::new_exceptions).map(|server| {
                    (survey.editor, format!("{} is read-only; add `--except {server}` there", survey.path.display()))
                }));
                continue;
            }
            let (changes, outcomes) = Rewiring::new(survey, *mode, &pool.members, moves, &program).run();
            let edit = FileEdit { editor: Some(survey.editor), path: survey.path.clone(), changes };
            // An editor that is attached to the pool must know what to leave out before the pool grows.
            let goes_first = moves.is_empty() && survey.pool_entries().next().is_some();
            if goes_first { &mut plan.edits } else { &mut last }.push(edit);
            plan.outcomes.extend(outcomes);
        }
        if !pool.members.iter().any(Member::is_new) {
            plan.unguarded.clear();
        }
        plan.edits.extend(last);
        plan.edits.retain(|edit| !edit.changes.is_empty());
        Ok(plan)
    }

    /// The pool's names of the servers that leave an editor, and are switched on there.
    pub fn arrivals(&self) -> Vec<String> {
        let enabled = self.outcomes.iter().filter(|outcome| outcome.enabled);
        let mut names: Vec<_> = enabled.filter_map(|outcome| outcome.pool_name.clone()).collect();
        names.sort();
        names.dedup();
        names
    }
}

/// People link several editors to one file. The first that was chosen speaks for them all.
fn one_for_each_file(mut surveys: Vec<(Survey, Mode)>) -> Vec<(Survey, Mode)> {
    surveys.sort_by_key(|(_, mode)| !matches!(mode, Mode::Chosen { .. }));
    let mut kept: Vec<(Survey, Mode)> = Vec::new();
    for (survey, mode) in surveys {
        let key = survey.editor.servers_key();
        match kept.iter_mut().find(|(first, _)| first.is_in(&survey.path) && first.editor.servers_key() == key) {
            Some((first, _)) => first.rules.join(survey.rules),
            None => kept.push((survey, mode)),
        }
    }
    kept
}

/// What the pool holds today, less what is about to leave omp's file.
fn present_pool<'a>(main: &MainFile, surveys: &[(Survey, Mode)], stored: &'a Stored) -> anyhow::Result<Pool<'a>> {
    let settings = main.document.get(&[]).unwrap_or_default();
    let mut pool = Pool::new(&settings, main.servers_key(""), stored);
    if let Some((survey, _)) = surveys.iter().find(|(survey, _)| survey.is_in(&main.path)) {
        let (file, editor) = (main.path.display(), survey.editor);
        anyhow::bail!("mcpd's main file, {file}, is {editor}'s own; start mcpd on another file first");
    }
    for server in &main.report.servers {
        let (name, key) = (server.name.as_str(), main.servers_key(&server.name));
        let editors = surveys.iter().filter(|(survey, _)| survey.is_in(&server.file));
        let mut entries = editors.flat_map(|(survey, mode)| survey.entries.iter().map(move |entry| (entry, *mode)));
        let (entry, place) = match entries.find(|(entry, _)| entry.name == name).map(|(e, mode)| (&e.kind, mode)) {
            Some((Kind::Movable(_), Mode::Chosen { .. })) => continue,
            Some((Kind::Movable(converted), _)) => (converted.entry.clone(), Place::Beneath),
            _ if server.file == main.path => {
                let before = settings[key][name].clone();
                (before.clone(), Place::Main { key: key.to_owned(), before })
            }
            _ => (file::server_in(&file::load(&server.file)?, name).cloned().unwrap_or_default(), Place::Beneath),
        };
        pool.add(name, server.enabled, entry, place);
    }
    Ok(pool)
}

fn admit(pool: &mut Pool, survey: &Survey, mode: Mode) -> Vec<Move> {
    let mut moves: Vec<Move> = Vec::new();
    let mut claimed = Vec::new();
    for (index, entry) in survey.entries.iter().enumerate() {
        if let (Kind::Movable(converted), Mode::Chosen { .. }) = (&entry.kind, mode) {
            let (member, merged) = pool.admit(survey.editor, &entry.name, converted, &claimed);
            claimed.push(member);
            moves.push(Move { entry: index, member, merged });
        }
    }
    moves
}
