//! Editors over Streamable HTTP, at `/mcp` and `/mcp/SERVER`, in every revision.

mod checks;
mod reply;
mod sessions;

use std::{
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
};

use axum::{
    Router,
    extract::{FromRequestParts, Path, Query, Request as HttpRequest, State},
    http::{HeaderMap, Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response as HttpResponse},
    routing::any,
};
use futures_util::FutureExt;
use mcpd_proto::attach::{Discovery, Names};
use reply::{Refusal, Reply};
use serde::Deserialize;
use sessions::{Session, Sessions};

use super::{
    bounded, gather,
    stateless::{self, Suspended},
};
use crate::{
    http::read_body,
    observe::trace::Tap,
    pool::{Client, Lens, Pool},
    protocol::{Incoming, Message, Request, Response, headers, translate::Peer},
    secrets::tokens::Grant,
    wire::{Backlog, Framing, Outbox},
};

struct Endpoint {
    pool: Arc<Pool>,
    sessions: Sessions,
    suspended: Arc<Suspended>,
}

pub fn router(pool: Arc<Pool>) -> Router {
    let endpoint = Arc::new(Endpoint { pool, sessions: Sessions::default(), suspended: Arc::default() });
    Router::new()
        .route("/mcp", any(serve))
        .route("/mcp/", any(serve))
        .route("/mcp/{server}", any(serve))
        .with_state(endpoint)
}

async fn serve(State(endpoint): State<Arc<Endpoint>>, request: HttpRequest) -> HttpResponse {
    let (mut parts, body) = request.into_parts();
    let answer = async {
        let target = Target::of(&mut parts).await?;
        let has_session = || parts.headers.contains_key(headers::SESSION);
        match parts.method {
            Method::POST => {
                checks::content_type(&parts.headers)?;
                let body = read_body(body, endpoint.limit())
                    .await
                    .map_err(|error| Refusal::new(error.status, error.message))?;
                endpoint.post(target, &parts.headers, body.into()).await
            }
            Method::GET if has_session() => Ok(endpoint.sessions.find(&parts.headers, &target)?.listen()),
            Method::DELETE if has_session() => {
                endpoint.sessions.find(&parts.headers, &target)?.end();
                Ok(StatusCode::OK.into_response())
            }
            _ => Ok((StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, "POST")]).into_response()),
        }
    };
    answer.await.unwrap_or_else(IntoResponse::into_response)
}

/// What a request's URL and token ask for.
#[derive(PartialEq)]
struct Target {
    lens: Lens,
    workspace: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Choices {
    workspace: Option<PathBuf>,
    profile: Option<String>,
    discovery: Option<Discovery>,
    #[serde(default)]
    names: Names,
}

impl Target {
    async fn of(parts: &mut Parts) -> Result<Self, Refusal> {
        let malformed = |cause: String| Refusal::new(StatusCode::BAD_REQUEST, cause);
        let Query(choices) =
            Query::<Choices>::try_from_uri(&parts.uri).map_err(|error| malformed(error.body_text()))?;
        let server = Option::<Path<String>>::from_request_parts(parts, &())
            .await
            .map_err(|error| malformed(error.body_text()))?;
        let grant = parts
            .extensions
            .get::<Grant>()
            .ok_or_else(|| Refusal::new(StatusCode::UNAUTHORIZED, "no token was checked"))?;
        let profile =
            grant.profile_for(choices.profile.as_deref()).map_err(|why| Refusal::new(StatusCode::FORBIDDEN, why))?;
        let (server, Choices { workspace, discovery, names, .. }) = (server.map(|Path(name)| name), choices);
        let lens = Lens { is_direct: server.is_some(), server, profile, except: Vec::new(), discovery, names };
        Ok(Self { lens, workspace })
    }
}

impl Endpoint {
    fn limit(&self) -> usize {
        self.pool.services.max_message_bytes.load(Ordering::Relaxed)
    }

    async fn client(&self, target: &Target) -> Result<Arc<Client>, Refusal> {
        let client = self.pool.client(target.lens.clone(), target.workspace.as_deref(), "http").await;
        client.map_err(|missing| Refusal::new(StatusCode::NOT_FOUND, missing.0))
    }

    async fn post(&self, target: Target, headers: &HeaderMap, body: bytes::Bytes) -> Result<HttpResponse, Refusal> {
        let incoming = Incoming::parse(body.clone());
        let (session, is_new) = match incoming {
            Incoming::One(Ok(Message::Request(request))) if checks::is_stateless(headers, &request) => {
                let id = request.id.clone();
                return self.stateless(&target, headers, request, &body).await.map_err(|refusal| refusal.of(id));
            }
            Incoming::One(Ok(Message::Request(ref request))) if &*request.method == "initialize" => {
                (self.sessions.open(self.client(&target).await?, target, self.limit()), true)
            }
            Incoming::One(Err(invalid)) => return Err(Refusal(StatusCode::BAD_REQUEST, invalid.into_response())),
            // Without a session there is nothing for a notification to be about.
            Incoming::One(Ok(Message::Notification(_))) if checks::names_stateless_revision(headers) => {
                return Ok(StatusCode::ACCEPTED.into_response());
            }
            _ => {
                checks::handshake_version(headers)?;
                (self.sessions.find(headers, &target)?, false)
            }
        };
        session.editor.tap.received(&body);
        let response = in_session(&session, headers, incoming).await;
        Ok(if is_new { ([(headers::SESSION, &session.id)], response).into_response() } else { response })
    }

    /// Closing the response is what cancels such a request, so its work lives and dies with the response.
    async fn stateless(
        &self,
        target: &Target,
        headers: &HeaderMap,
        mut request: Request,
        body: &[u8],
    ) -> Result<HttpResponse, Refusal> {
        checks::mirrored_version(headers, &request)?;
        let peer = Peer::lift(&mut request.params).map_err(Refusal::bad)?;
        let (client, tap) = (self.client(target).await?, Tap::editor(target.lens.server.as_deref()));
        checks::mirrored_request(headers, &request, &client)?;
        tap.rename(&client.identify(&peer));
        tap.received(body);
        let outbox = Outbox::new(Framing::ServerSentEvents, Backlog::new(self.limit()), tap);
        let (suspended, stream) = (self.suspended.clone(), outbox.clone());
        let work = async move {
            let (id, method) = (request.id.clone(), request.method.clone());
            let outcome = stateless::respond(client, &suspended, request, peer, stream).await;
            let status =
                outcome.as_ref().err().map_or(StatusCode::OK, |error| checks::stateless_status(&method, error));
            Some(Reply { status, text: Message::Response(Response { id, outcome }).encode() })
        };
        Ok(reply::respond(work.boxed(), outbox, headers).await)
    }
}

/// A lost connection doesn't cancel a request of a session, so its work is a task of its own.
async fn in_session(session: &Arc<Session>, headers: &HeaderMap, incoming: Incoming) -> HttpResponse {
    let (presence, backlog) = (session.editor.client.present(), session.backlog.clone());
    let outbox = Outbox::new(Framing::ServerSentEvents, backlog.clone(), session.editor.tap.clone());
    let done = |text| Reply { status: StatusCode::OK, text };
    let work = match incoming {
        Incoming::One(message) => session
            .editor
            .receive(message, &outbox)
            .map(|answer| tokio::spawn(async move { Some(done(bounded(answer.await?, &backlog).encode())) })),
        Incoming::Batch(messages) => {
            let answers = session.editor.receive_batch(messages, &outbox);
            (!answers.is_empty()).then(|| tokio::spawn(async move { gather(answers, &backlog).await.map(done) }))
        }
    };
    let Some(work) = work else { return StatusCode::ACCEPTED.into_response() };
    // It is the open connection that shows the client to be there, not a call that it left behind.
    let work = async move { (work.await.ok()?, presence).0 };
    reply::respond(work.boxed(), outbox, headers).await
}
