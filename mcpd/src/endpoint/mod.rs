//! MCP towards editors, on the Unix socket and over HTTP.
//!
//! `socket` and `http` move bytes. `editor` is one connected editor on either of them. `handshake` and `stateless` are
//! the two ways of talking back to a client, before revision 2026-07-28 and since.

mod editor;
mod handshake;
pub mod http;
pub mod socket;
mod stateless;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream::FuturesUnordered};

use crate::{
    protocol::{Message, Response, RpcError},
    wire::Backlog,
};

/// A response up to this size is always sent, so that every request has its answer.
const ALWAYS_SENT: usize = 16 << 10;

/// The response, or an error in its place if the client has too much unread already.
fn bounded(response: Response, backlog: &Backlog) -> Message {
    let id = backlog.is_full().then(|| response.id.clone());
    match (Message::Response(response), id) {
        (message, Some(id)) if message.size() > ALWAYS_SENT => {
            let error =
                RpcError::internal("The call ran, but its result was dropped: this client is not reading its replies");
            Message::Response(Response { id, outcome: Err(error) })
        }
        (message, _) => message,
    }
}

/// The responses to a batch as one array, unless none of its messages has one.
async fn gather(answers: FuturesUnordered<editor::Answer>, backlog: &Arc<Backlog>) -> Option<String> {
    // Each counts against the client while the others are awaited.
    let charge = |response| backlog.charge(bounded(response, backlog).encode());
    let responses: Vec<Bytes> = answers.filter_map(std::future::ready).map(charge).collect().await;
    let responses: Vec<_> = responses.iter().map(|response| String::from_utf8_lossy(response)).collect();
    (!responses.is_empty()).then(|| format!("[{}]", responses.join(",")))
}
