//! The sessions of HTTP clients that opened with `initialize`.

use std::{
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use axum::{
    http::{HeaderMap, StatusCode},
    response::Response as HttpResponse,
};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{
    Target,
    reply::{self, Refusal},
};
use crate::{
    endpoint::editor::Editor,
    observe::trace::Tap,
    pool::{Client, Presence},
    protocol::headers,
    wire::{Backlog, Framing, Outbox, OwnedTask},
};

/// Past this many, the session that has been away longest is ended.
const MAX_SESSIONS: usize = 1024;
/// Clients often vanish without a DELETE. One that lost its stream and has not been heard of for this long is gone;
const ABANDONED_AFTER: Duration = Duration::from_secs(30);
/// of one that never held a stream, only a long silence says so.
const EXPIRES_AFTER: Duration = Duration::from_secs(24 * 3600);

type Table = Mutex<HashMap<String, Arc<Session>>>;

#[derive(Default)]
pub(super) struct Sessions(Arc<Table>);

pub(super) struct Session {
    pub id: String,
    pub editor: Arc<Editor>,
    pub backlog: Arc<Backlog>,
    target: Target,
    table: Weak<Table>,
    expiry: OnceLock<OwnedTask>,
}

impl Sessions {
    pub fn open(&self, client: Arc<Client>, target: Target, max_message_bytes: usize) -> Arc<Session> {
        let longest_away = {
            let table = self.0.lock();
            table.values().filter(|_| table.len() >= MAX_SESSIONS).max_by_key(|it| it.editor.client.away_for()).cloned()
        };
        longest_away.inspect(|session| session.end());
        let session = Arc::new(Session {
            id: format!("{:032x}", rand::random::<u128>()),
            editor: Editor::new(client, "http", Tap::editor(target.lens.server.as_deref())),
            backlog: Backlog::new(max_message_bytes),
            target,
            table: Arc::downgrade(&self.0),
            expiry: OnceLock::new(),
        });
        session.expiry.get_or_init(|| OwnedTask::spawn(expire(Arc::downgrade(&session))));
        self.0.lock().insert(session.id.clone(), session.clone());
        session
    }

    /// A session is known only under the URL and the profile that opened it.
    pub fn find(&self, headers: &HeaderMap, target: &Target) -> Result<Arc<Session>, Refusal> {
        let missing =
            || Refusal::new(StatusCode::BAD_REQUEST, "The Mcp-Session-Id header is missing; begin with `initialize`");
        let id = headers.get(headers::SESSION).ok_or_else(missing)?.to_str().unwrap_or_default();
        let session = self.0.lock().get(id).cloned();
        let unknown = || Refusal::new(StatusCode::NOT_FOUND, "Session not found; begin a new one with `initialize`");
        session.filter(|session| session.target == *target).ok_or_else(unknown)
    }
}

impl Session {
    pub fn end(&self) {
        let _removed = self.table.upgrade().and_then(|table| table.lock().remove(&self.id));
        self.editor.close();
        self.replace_stream(Weak::new());
    }

    /// Opens the stream for messages that belong to no request, in place of any earlier one.
    pub fn listen(self: &Arc<Self>) -> HttpResponse {
        let outbox = Outbox::new(Framing::ServerSentEvents, self.backlog.clone(), self.editor.tap.clone());
        self.replace_stream(Arc::downgrade(&outbox));
        let listening = Listening(Arc::downgrade(self), Some(self.editor.client.present()));
        reply::standing(Box::pin(async move { (std::future::pending().await, listening).0 }), outbox)
    }

    fn replace_stream(&self, outbox: Weak<Outbox>) {
        std::mem::replace(&mut *self.editor.dialogue.standing.lock(), outbox).upgrade().inspect(|old| old.close());
    }
}

/// Lives as long as a session's stream does.
struct Listening(Weak<Session>, Option<Presence>);

impl Drop for Listening {
    fn drop(&mut self) {
        self.1.take();
        let (session, lost) = (self.0.clone(), Instant::now());
        tokio::spawn(async move {
            sleep(ABANDONED_AFTER).await;
            let silence = lost.elapsed();
            session.upgrade().filter(|session| session.editor.client.away_for() >= silence).inspect(|it| it.end());
        });
    }
}

async fn expire(session: Weak<Session>) {
    while let Some(away) = session.upgrade().map(|session| session.editor.client.away_for()) {
        match EXPIRES_AFTER.checked_sub(away) {
            Some(remaining) => sleep(remaining).await,
            None => return drop(session.upgrade().inspect(|session| session.end())),
        }
    }
}
