//! Issuers that stray from the specification, and settings that don't fit together.

use std::{
    net::TcpListener,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    http::{HeaderMap, StatusCode},
    routing::{any, post},
};
use mcpd_tests::*;
use reqwest::Url;

use super::support::*;

/// A server that publishes no metadata and refuses every token. Its issuer has one answer to every request for one,
/// with the request's number in place of `{n}`.
struct Stray {
    url: String,
    /// The headers and body of each of those requests.
    requests: Arc<Mutex<Vec<String>>>,
}

impl Stray {
    fn start(reply: Value) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = requests.clone();
        let token = move |headers: HeaderMap, body: String| {
            let mut seen = seen.lock().unwrap();
            seen.push(format!("{headers:?} {body}"));
            let reply = reply.to_string().replace("{n}", &seen.len().to_string());
            std::future::ready(([("content-type", "application/json")], reply))
        };
        let router = Router::new()
            .route("/mcp", any(async || StatusCode::UNAUTHORIZED))
            .route("/register", post(async || r#"{"client_id":"registered","redirect_uris":[]}"#))
            .route("/token", post(token));
        let listener = runtime().block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        runtime().spawn(async { axum::serve(listener, router).await });
        Self { url, requests }
    }

    /// Gives the login's outcome, and the redirect that it asked for.
    fn log_in(&self, oauth: Value) -> (Ran, String) {
        let daemon = Daemon::with_servers(json!({ "tracker": { "type": "http", "url": self.url, "oauth": oauth } }));
        let mut login = daemon.mcpctl_command(&["login", "--no-browser", "tracker"]).start();
        let url = Url::parse(&login.line_with("/authorize?")).unwrap();
        let parameter = |name| url.query_pairs().find(|(key, _)| key == name).unwrap().1.into_owned();
        login.write(&format!("code=the-code&state={}\n", parameter("state")));
        (login.finish(), parameter("redirect_uri"))
    }
}

#[test]
fn a_reply_that_a_refresh_would_take_also_completes_a_login() {
    isolated(|| {
        for reply in [
            json!({ "access_token": "a-token", "token_type": "Bearer", "expires_in": "3600" }),
            json!({ "access_token": "a-token", "token_type": "Bearer", "expires_in": 3599.5 }),
            json!({ "access_token": "a-token", "token_type": "Bearer", "scope": ["read"] }),
            json!({ "access_token": "a-token" }),
        ] {
            Stray::start(reply).log_in(json!({})).0.says("logged in");
        }
    });
}

#[test]
fn a_refusal_that_comes_with_200_is_named() {
    isolated(|| {
        let issuer = Stray::start(json!({ "error": "incorrect_client_credentials" }));
        let (login, _) = issuer.log_in(json!({ "clientId": "desk", "clientSecret": "a-mistyped-secret" }));
        login.exits(1).says("incorrect_client_credentials").says("`oauth` block");
    });
}

#[test]
fn a_configured_secret_is_not_sent_for_a_client_that_mcpd_registered() {
    isolated(|| {
        let issuer =
            Stray::start(json!({ "access_token": "a-token", "token_type": "Bearer", "refresh_token": "next" }));
        issuer.log_in(json!({ "clientId": "${UNSET:-}", "clientSecret": "of-another-client" }));
        let requests = issuer.requests.lock().unwrap();
        assert_holds(requests.last().unwrap(), "grant_type=refresh_token");
        requests.iter().for_each(|request| assert_holds(request, "client_id=registered"));
    });
}

#[test]
fn the_usual_port_is_passed_over_when_a_program_has_it_on_either_address() {
    isolated(|| {
        let issuer = Stray::start(json!({ "access_token": "a-token", "token_type": "Bearer" }));
        for address in ["127.0.0.1:3000", "[::1]:3000"] {
            let Ok(_holder) = TcpListener::bind(address) else { return skip("there is no IPv6") };
            let (_, redirect) = issuer.log_in(json!({ "clientId": "desk" }));
            assert!(redirect.starts_with("http://127.0.0.1:"), "{redirect}");
        }
    });
}

#[test]
fn one_server_s_renewals_never_unmask_another_s_token() {
    isolated(|| {
        let issuer = Stray::start(json!({ "access_token": "issued-{n}-token" }));
        let oauth = json!({ "clientId": "desk", "clientSecret": "its-secret", "grantType": "client_credentials" });
        let entry = json!({ "type": "http", "url": issuer.url, "oauth": oauth, "start": "lazy" });
        let daemon = Daemon::with_servers(json!({ "quiet": entry, "busy": entry, "fix": fixture(&[]) }));
        let issued = || issuer.requests.lock().unwrap().len();
        daemon.mcpctl(&["reconnect", "quiet"]);
        let quiet = issued();
        eventually("the other has had many tokens", || {
            daemon.mcpctl(&["reconnect", "busy"]);
            issued() > quiet + 20
        });
        daemon.mcpctl(&["call", "fix__stderr", &format!("text=saw issued-{quiet}-token")]).ok();
        eventually("the line is logged", || daemon.mcpctl(&["logs", "fix"]).stdout.contains("saw "));
        daemon.mcpctl(&["logs", "fix"]).says("saw [redacted]");
    });
}
