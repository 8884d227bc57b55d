//! What the model did with the pool's tools before it called one of the client's.
//!
//! The client's history shows only its own calls. Were the model shown that history, it would have no results from
//! the pool, and would make those calls again. So they are kept, in memory only, and put back when the client returns.

use std::{collections::VecDeque, mem};

use mcpd_proto::v1::Selection;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::offer::name_of;
use crate::{
    gateway::json::Members,
    protocol::{Json, Object},
};

/// The oldest are forgotten beyond either of these.
const MAX_DETOURS: usize = 256;
const MAX_BYTES: usize = 8 << 20;

type Key = [u8; 32];

/// A hash of a conversation so far. A call's id alone is not enough, since some servers number every first call 0.
#[derive(Clone)]
pub struct Trail(Sha256);

impl Trail {
    fn new(selection: &Selection) -> Self {
        let mut trail = Self(Sha256::new());
        trail.add(&selection.profile);
        trail.add(&selection.workspace);
        trail
    }

    fn add(&mut self, text: &str) {
        self.0.update(text.len().to_le_bytes());
        self.0.update(text);
    }

    /// Names the point at which the model made these calls to the client.
    fn key<'a>(&self, calls: impl IntoIterator<Item = &'a Object>) -> Key {
        let mut trail = self.clone();
        for call in calls {
            trail.add(&call.text("id").unwrap_or_default());
            trail.add(&name_of(call).unwrap_or_default());
        }
        trail.0.finalize().into()
    }
}

#[derive(Default)]
pub struct Detours(Mutex<VecDeque<(Key, Vec<Json>)>>);

impl Detours {
    /// Replaces each message that ended a detour with all of that detour, and gives the trail at the end.
    pub fn restore(&self, selection: &Selection, messages: &mut Vec<Json>) -> Trail {
        let mut trail = Trail::new(selection);
        for message in mem::take(messages) {
            let fields = message.to_object().unwrap_or_default();
            // System prompts are left out, because clients put the time of day in them.
            if matches!(fields.string("role").as_deref(), Some("user" | "tool")) {
                trail.add(fields.given("content").map_or("", Json::text));
            }
            let detour = fields.objects("tool_calls").and_then(|calls| self.find(trail.key(&calls)));
            messages.extend(detour.unwrap_or_else(|| vec![message]));
        }
        trail
    }

    fn find(&self, key: Key) -> Option<Vec<Json>> {
        self.0.lock().iter().find(|(known, _)| *known == key).map(|(_, detour)| detour.clone())
    }

    /// Keeps the messages that the client's `calls` stand for.
    pub fn keep<'a>(&self, trail: &Trail, calls: impl IntoIterator<Item = &'a Object>, detour: Vec<Json>) {
        let key = trail.key(calls);
        let mut kept = self.0.lock();
        kept.retain(|(known, _)| *known != key);
        kept.push_front((key, detour));
        let mut bytes = 0;
        let fitting = kept.iter().take(MAX_DETOURS).take_while(|(_, detour)| {
            bytes += detour.iter().map(|message| message.text().len()).sum::<usize>();
            bytes <= MAX_BYTES
        });
        let count = fitting.count().max(1);
        kept.truncate(count);
    }

    /// The same calls, made afresh with no detour, must not bring back an earlier answer's.
    pub fn forget<'a>(&self, trail: &Trail, calls: impl IntoIterator<Item = &'a Object>) {
        let key = trail.key(calls);
        self.0.lock().retain(|(known, _)| *known != key);
    }
}
