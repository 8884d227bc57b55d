//! Decides one editor's entries, once the pool is settled.

use serde_json::{Map, Value};

use super::{
    convert::Converted,
    file::Change,
    outcome::{Action, Outcome},
    pool::Member,
    survey::{Kind, Survey},
    wiring::Wiring,
};

const POOL_ENTRY: &str = "mcpd";

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Chosen {
        per_server: bool,
    },
    /// Not asked for, so its servers stay.
    Bystander,
    /// Its file can't be written.
    Untouchable,
}

impl Mode {
    /// An entry of its own that is off in the editor and in the pool would have to be switched on twice.
    pub fn keep_switched_off(self, survey: &mut Survey) {
        for index in 0..survey.entries.len() {
            let entry = &survey.entries[index];
            if let Kind::Movable(converted) = &entry.kind
                && !converted.enabled
                && (self.is_per_server() || own_entry_reason(survey, &entry.name, converted).is_some())
            {
                survey.entries[index].kind = Kind::Stays("it is switched off".to_owned());
            }
        }
    }

    fn is_per_server(self) -> bool {
        self == Self::Chosen { per_server: true }
    }
}

/// An editor's entry, by its index, and the member of the pool that it became.
pub struct Move {
    pub entry: usize,
    pub member: usize,
    pub merged: bool,
}

pub struct Rewiring<'a> {
    survey: &'a Survey,
    mode: Mode,
    members: &'a [Member],
    moves: &'a [Move],
    program: &'a str,
    /// The editor's entries as they will be.
    entries: Map<String, Value>,
    outcomes: Vec<Outcome>,
    /// The moved servers that the editor reaches through its entry for the pool.
    pooled: Vec<(&'a Member, &'a Converted)>,
}

impl<'a> Rewiring<'a> {
    pub fn new(survey: &'a Survey, mode: Mode, members: &'a [Member], moves: &'a [Move], program: &'a str) -> Self {
        let entries = survey.entries.iter().map(|entry| (entry.name.clone(), entry.source.clone())).collect();
        Self { survey, mode, members, moves, program, entries, outcomes: Vec::new(), pooled: Vec::new() }
    }

    pub fn run(mut self) -> (Vec<Change>, Vec<Outcome>) {
        if self.mode != Mode::Bystander {
            self.mend_paths();
            self.moves.iter().for_each(|moved| self.replace(moved));
            self.explain_stays();
            self.add_pool_entry();
        }
        let is_pool = |entry: &Value| Wiring::of(entry).is_some_and(|wiring| wiring.server.is_none());
        let pool_entries: Vec<_> = self.entries.iter().filter(|(_, e)| is_pool(e)).map(|(n, _)| n.clone()).collect();
        for name in pool_entries {
            self.fit_pool_entry(&name);
        }
        (self.changes(), self.outcomes)
    }

    fn mend_paths(&mut self) {
        for (entry, wiring) in self.survey.wirings().filter(|(_, wiring)| !wiring.is_sound()) {
            let mended = Wiring { program: self.program.to_owned(), ..wiring.clone() };
            mended.write_into(self.survey.editor, &mut self.entries[&entry.name]);
        }
    }

    fn replace(&mut self, moved: &Move) {
        let (survey, editor) = (self.survey, self.survey.editor);
        let (entry, member) = (&survey.entries[moved.entry], &self.members[moved.member]);
        let Kind::Movable(converted) = &entry.kind else { return };
        let reason = own_entry_reason(survey, &entry.name, converted);
        let own_entry = reason.is_some() || self.mode.is_per_server();
        let mut notes = Vec::from_iter(reason);
        if own_entry {
            let mut own = Wiring::new(self.program, Some(&member.name)).entry(editor);
            converted.kept.iter().for_each(|(key, value)| own[key] = value.clone());
            self.entries[&entry.name] = own;
        } else {
            self.entries.shift_remove(&entry.name);
            self.pooled.extend(converted.enabled.then_some((member, converted)));
            if let Some(rule) = survey.rules.approval_of(&entry.name) {
                notes.push(format!("{editor} will ask again for what {rule} allowed; --per-server avoids that"));
            }
        }
        if member.name != member.family() && member.name != entry.name {
            notes.push(format!("the pool's {} is defined differently", member.family()));
        }
        if member.is_shared_program() {
            notes.push(r#"the main file's entry runs outside the project; "scope": "workspace" changes that"#.into());
        }
        if converted.entry["oauth"]["clientId"].is_string() {
            notes.push("its OAuth client may need mcpd's redirect address, and a secret that the editor holds".into());
        }
        self.outcomes.push(Outcome {
            editor,
            name: entry.name.clone(),
            action: if moved.merged { Action::Merged } else { Action::Moved },
            pool_name: Some(member.name.clone()),
            enabled: converted.enabled,
            own_entry,
            notes,
        });
    }

    fn explain_stays(&mut self) {
        let staying = self.survey.entries.iter().filter_map(|entry| match &entry.kind {
            Kind::Stays(reason) => Some((&entry.name, reason)),
            _ => None,
        });
        for (name, reason) in staying.chain(self.survey.elsewhere.iter().map(|(name, reason)| (name, reason))) {
            self.outcomes.push(Outcome {
                editor: self.survey.editor,
                name: name.clone(),
                action: Action::Stays,
                pool_name: None,
                enabled: false,
                own_entry: false,
                notes: vec![reason.clone()],
            });
        }
    }

    fn add_pool_entry(&mut self) {
        if self.mode.is_per_server() || self.survey.rules.no_pool.is_some() || self.was_attached() {
            return;
        }
        let mut name = POOL_ENTRY.to_owned();
        while self.entries.contains_key(&name) {
            name.push_str("-pool");
        }
        self.entries.insert(name, Wiring::new(self.program, None).entry(self.survey.editor));
    }

    /// Sets what an entry for the pool leaves out, and how long the editor waits for it.
    fn fit_pool_entry(&mut self, name: &str) {
        let editor = self.survey.editor;
        let Some(old) = Wiring::of(&self.entries[name]) else { return };
        let mut wiring = old.clone();
        wiring.except.retain(|excepted| self.pooled.iter().all(|(member, _)| member.name != *excepted));
        for (index, member) in self.members.iter().enumerate() {
            let is_settled = old.except.contains(&member.name) || (self.mode == Mode::Bystander && !member.is_new());
            if is_settled || self.is_pooled(member) {
                continue;
            }
            let is_unwanted = self.is_unwanted(index, &old);
            let is_guarded = [&member.name, member.family()].iter().any(|n| self.survey.rules.guard_of(n).is_some());
            // Under its own name the editor's rules hold for it, wherever it came from.
            if is_guarded && !is_unwanted && member.enabled && member.name == member.family() {
                let own = Wiring::new(self.program, Some(&member.name)).entry(editor);
                self.entries.entry(&member.name).or_insert(own);
            }
            if is_unwanted || is_guarded {
                wiring.except.push(member.name.clone());
            }
        }
        for server in self.survey.rules.restricted_in_projects.iter().filter(|_| self.mode != Mode::Bystander) {
            // For one of the user's own servers of that name, the loop above has decided.
            if !wiring.except.contains(server) && self.members.iter().all(|member| member.name != *server) {
                wiring.except.push(server.clone());
            }
        }
        let entry = &mut self.entries[name];
        if wiring != old {
            wiring.write_into(editor, entry);
        }
        if let Some(limit) = editor.timeout_key() {
            let allowed = entry[limit.key].as_f64().and_then(|number| limit.read(number));
            let longest = self.pooled.iter().map(|(_, converted)| converted.timeout).max();
            if let Some(longest) = longest.filter(|&longest| longest > allowed.unwrap_or(self.survey.timeout)) {
                entry[limit.key] = limit.write(longest).into();
            }
        }
    }

    /// Whether the editor has this member in another way, or has said no to it or to some of its tools.
    fn is_unwanted(&self, index: usize, pool_entry: &Wiring) -> bool {
        let member = &self.members[index];
        let names = [member.name.as_str(), member.family()];
        let connects_to_it = |entry| Wiring::of(entry).is_some_and(|w| w.server.as_ref() == Some(&member.name));
        let runs_it_itself = |name: &&str| self.entries.get(*name).is_some_and(|entry| Wiring::of(entry).is_none());
        let is_off_here = self.is_own(index) && member.enabled;
        is_off_here
            || self.entries.values().any(connects_to_it)
            || names.iter().any(runs_it_itself)
            || names.iter().any(|name| self.survey.rules.switches_off(name))
            || self.survey.rules.blocks(&member.entry)
            || (!self.is_own(index) && self.has_a_stricter_twin(index, pool_entry))
    }

    fn has_a_stricter_twin(&self, index: usize, pool_entry: &Wiring) -> bool {
        let member = &self.members[index];
        let others = self.members.iter().enumerate().filter(|(other, _)| *other != index);
        others.into_iter().any(|(other_index, other)| {
            let had_already = self.was_attached() && !other.is_new() && !pool_entry.except.contains(&other.name);
            if self.is_own(other_index) || (had_already && member.is_new()) {
                other.is_twin_of(member) || other.is_undercut_by(member)
            } else {
                // An editor that had neither gets the first.
                (member.is_new() || !self.was_attached())
                    && other_index < index
                    && other.enabled
                    && other.is_twin_of(member)
            }
        })
    }

    fn was_attached(&self) -> bool {
        self.survey.pool_entries().next().is_some()
    }

    fn is_own(&self, member: usize) -> bool {
        self.moves.iter().any(|moved| moved.member == member)
    }

    fn is_pooled(&self, member: &Member) -> bool {
        self.pooled.iter().any(|(pooled, _)| pooled.name == member.name)
    }

    fn changes(&self) -> Vec<Change> {
        let before = |name: &str| self.survey.entries.iter().find(|entry| entry.name == name).map(|e| &e.source);
        let added = self.entries.keys().filter(|name| before(name).is_none());
        let names = self.survey.entries.iter().map(|entry| &entry.name).chain(added);
        let changes = names.map(|name| Change {
            key: self.survey.editor.servers_key().to_owned(),
            name: name.clone(),
            before: before(name).cloned(),
            after: self.entries.get(name).cloned(),
        });
        changes.filter(|change| change.before != change.after).collect()
    }
}

/// Why the editor's entry for the pool can't stand in for this server's.
fn own_entry_reason(survey: &Survey, name: &str, converted: &Converted) -> Option<String> {
    let is_narrow = |source: &Value, wiring: &Wiring| {
        wiring.options.iter().any(|option| option.starts_with("--profile"))
            || source["enabled"] == false
            || source["disabled"] == true
    };
    let mut pool_entries = survey.pool_entries().peekable();
    if let Some(reason) = &survey.rules.no_pool {
        Some(reason.clone())
    } else if let Some(rule) = survey.rules.guard_of(name) {
        Some(format!("the rule {rule} goes by its name"))
    } else if survey.is_elsewhere(name) {
        Some("a project replaces it by name".to_owned())
    } else if pool_entries.peek().is_some() && pool_entries.all(|(entry, wiring)| is_narrow(&entry.source, wiring)) {
        Some("the editor's entry for the pool is switched off or limited to a profile".to_owned())
    } else {
        converted.needs_own_entry.clone()
    }
}
