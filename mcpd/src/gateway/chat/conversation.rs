//! One chat request's rounds: what the model is sent, and what becomes of the calls that it makes.

use std::sync::Arc;

use axum::http::StatusCode;
use futures_util::{StreamExt, stream};
use mcpd_proto::v1::{CallToolRequest, Selection};

use super::{
    detours::Trail,
    model::{Failure, Model},
    offer::{self, Choice, Offer},
    turn::{Call, Turn},
};
use crate::{
    gateway::{Gateway, json::Members, malformed, outcome::ToolResult},
    http::ApiError,
    protocol::{Json, Object},
};

/// Of one round's calls, this many run side by side.
const CALLS_AT_ONCE: usize = 64;

pub struct Conversation {
    gateway: Arc<Gateway>,
    pub model: Model,
    selection: Selection,
    /// Without its messages.
    request: Object,
    /// The client's messages, and the ones that this request's rounds have added.
    given: Vec<Json>,
    added: Vec<Json>,
    trail: Trail,
    offer: Offer,
    /// How many rounds of calls have run.
    pub rounds: u32,
    /// How many more bytes of results may be kept, since they all go into one message to the model.
    room: usize,
}

pub enum Next {
    /// The calls' results are in, so the model generates again.
    Generate,
    /// The client is answered, with these calls to its own tools.
    Answer(Vec<Object>),
}

impl Conversation {
    pub async fn open(
        gateway: Arc<Gateway>,
        model: Model,
        selection: Selection,
        mut request: Object,
    ) -> Result<Self, ApiError> {
        let messages = request.take("messages").and_then(|messages| messages.to_array());
        let mut given = messages.ok_or_else(|| malformed("`messages` is required, as an array"))?;
        let choice = Choice::of(&request);
        let pool = if matches!(choice, Choice::None) || model.max_rounds == 0 {
            Vec::new()
        } else {
            gateway.control.clone().list_tools(selection.clone()).await?.into_inner().tools
        };
        let offer = Offer::new(&request, choice, pool)?;
        if offer.has_pool_tools() && request.get("n").and_then(Json::as_i64).is_some_and(|choices| choices > 1) {
            let message = "`n` above 1 would run each choice's tool calls; drop it, or set `tool_choice` to \"none\"";
            return Err(ApiError::new(StatusCode::BAD_REQUEST, message));
        }
        let trail = gateway.detours.restore(&selection, &mut given);
        let room = model.max_message_bytes;
        Ok(Self { gateway, model, selection, request, given, added: Vec::new(), trail, offer, rounds: 0, room })
    }

    /// If not, the model's first answer is the client's as it is.
    pub fn uses_pool(&self) -> bool {
        self.offer.has_pool_tools()
    }

    fn is_out_of_rounds(&self) -> bool {
        self.uses_pool() && self.rounds >= self.model.max_rounds
    }

    /// Asks the model for its next turn.
    pub async fn generate(&self) -> Result<reqwest::Response, Failure> {
        let mut request = self.request.clone().with("messages", Json::array(self.given.iter().chain(&self.added)));
        if self.is_out_of_rounds() {
            offer::withdraw(&mut request);
        } else {
            self.offer.apply(&mut request, self.rounds);
        }
        self.model.complete(&request).await
    }

    /// Runs a turn's calls to the pool.
    pub async fn advance(&mut self, mut turn: Turn) -> Next {
        if self.is_out_of_rounds() {
            turn.calls.retain(|call| self.offer.is_clients(&call.name));
        }
        if turn.calls.is_empty() {
            return Next::Answer(Vec::new());
        }
        let (for_client, for_pool): (Vec<_>, Vec<_>) =
            turn.calls.iter().partition(|call| self.offer.is_clients(&call.name));
        let running: Vec<_> = for_pool.into_iter().map(|call| self.result(call)).collect();
        let mut room = self.room;
        let results = stream::iter(running).buffered(CALLS_AT_ONCE);
        let results: Vec<_> = results.map(|(id, content)| result_message(&id, &content, &mut room)).collect().await;
        self.room = room;
        self.rounds += u32::from(!results.is_empty());
        self.added.push(turn.for_history());
        self.added.extend(results);
        if for_client.is_empty() {
            return Next::Generate;
        }

        let calls: Vec<_> = for_client.into_iter().map(|call| call.whole.clone()).collect();
        let detours = &self.gateway.detours;
        match self.rounds {
            0 => detours.forget(&self.trail, &calls),
            _ => detours.keep(&self.trail, &calls, std::mem::take(&mut self.added)),
        }
        Next::Answer(calls)
    }

    /// The call's id, and what the model is to read.
    async fn result(&self, call: &Call) -> (String, String) {
        (call.id.clone(), self.run(call).await.unwrap_or_else(|cause| format!("Error: {cause}")))
    }

    async fn run(&self, call: &Call) -> Result<String, String> {
        if !self.offer.choice.permits(&call.name, self.rounds) {
            return Err(format!("{} was not called: the request's `tool_choice` excludes it", call.name));
        }
        let request = CallToolRequest {
            selection: Some(self.selection.clone()),
            name: call.name.clone(),
            arguments_json: call.arguments()?.to_owned(),
        };
        let called = self.gateway.control.clone().call_tool(request).await;
        let result = ToolResult::of(called.map_err(|status| status.message().to_owned())?.into_inner().outcome)?;
        if result.is_error { Err(result.text()) } else { Ok(result.text()) }
    }
}

fn result_message(id: &str, content: &str, room: &mut usize) -> Json {
    let content = match room.checked_sub(content.len()) {
        Some(left) => {
            *room = left;
            content
        }
        None => "Error: the call has ended, but its result is left out: this chat's results exceed `max_message_size`",
    };
    Object::new().with("role", "tool").with("tool_call_id", id).with("content", content).into()
}

/// Why the answer ends, given the model's reason and whether the client has calls to run.
pub fn finish_reason(models: Option<&str>, client_has_calls: bool) -> &str {
    match models {
        None | Some("stop" | "tool_calls") if client_has_calls => "tool_calls",
        None | Some("tool_calls") => "stop",
        Some(other) => other,
    }
}
