//! What a login consists of, and the requests that get, renew and revoke its tokens.

use std::{
    net::SocketAddr,
    time::{Duration, SystemTime},
};

use reqwest::{StatusCode, header::ACCEPT, redirect};
use rmcp::transport::OAuthAddressPolicy;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::{net::lookup_host, time::timeout};
use url::{Url, form_urlencoded::byte_serialize};

use super::{LoginKey, describe, quote};
use crate::observe::redact;

const REQUEST_DEADLINE: Duration = Duration::from_secs(30);
const LOOKUP_DEADLINE: Duration = Duration::from_secs(15);
const MAX_REPLY_BYTES: usize = 1 << 20;
/// A token is renewed this long before it expires, or for a short one in its last quarter.
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);

/// Stored as it is, so its fields are a format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Grant {
    pub client: Client,
    /// The scopes that were asked for.
    pub scopes: Vec<String>,
    /// The `WWW-Authenticate` header that led to this login, where the next one's discovery can start.
    pub challenge: Option<String>,
    pub tokens: Tokens,
}

/// A client at one issuer. Its tokens are only ever sent back to these endpoints.
#[derive(Clone, Serialize, Deserialize)]
pub struct Client {
    pub issuer: String,
    pub token_endpoint: String,
    pub revocation_endpoint: Option<String>,
    /// Exactly as the server's metadata spells it.
    pub resource: String,
    pub id: String,
    /// Only a registered client's; a configured secret is read from the config at each use.
    pub secret: Option<String>,
    pub secret_in_body: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Tokens {
    pub access: String,
    pub refresh: Option<String>,
    /// By the wall clock, because the monotonic one stands still while the machine sleeps.
    renew_at: Option<SystemTime>,
    expires_at: Option<SystemTime>,
}

pub enum Failure {
    /// The issuer has said no, and would again.
    Refused(String),
    Passing(String),
}

impl Tokens {
    /// Reads the reply to a token request that was sent at `asked_at`.
    fn from_reply(reply: &Value, asked_at: SystemTime) -> Option<Self> {
        let text = |key| reply[key].as_str().filter(|text: &&str| !text.is_empty()).map(str::to_owned);
        let seconds = reply["expires_in"].as_f64().or_else(|| text("expires_in")?.parse().ok());
        // Some issuers write 0 for a token that never expires.
        let lifetime = seconds.filter(|&seconds| seconds > 0.0).and_then(|s| Duration::try_from_secs_f64(s).ok());
        Some(Self {
            access: text("access_token")?,
            refresh: text("refresh_token"),
            renew_at: lifetime.and_then(|life| asked_at.checked_add(life - RENEWAL_MARGIN.min(life / 4))),
            expires_at: lifetime.and_then(|life| asked_at.checked_add(life)),
        })
    }

    pub fn due(&self) -> bool {
        self.renew_at.is_some_and(|time| time <= SystemTime::now())
    }

    pub fn expired(&self) -> bool {
        self.expires_at.is_some_and(|time| time <= SystemTime::now())
    }
}

impl Grant {
    pub fn remember_secrets(&self, login: &LoginKey) {
        let (login, Tokens { access, refresh, .. }) = (login.to_string(), &self.tokens);
        refresh.iter().chain([access]).for_each(|token| redact::remember_token(&login, token));
        self.client.secret.iter().for_each(|secret| redact::remember(secret));
    }
}

impl Client {
    /// Trades the code that a login's redirect holds.
    pub async fn redeem(
        &self,
        secret: Option<&str>,
        code: &str,
        verifier: &str,
        redirect_uri: &str,
    ) -> Result<Tokens, Failure> {
        let form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", verifier),
            ("redirect_uri", redirect_uri),
        ];
        self.request_tokens(secret, form).await
    }

    pub async fn refresh(&self, secret: Option<&str>, refresh_token: &str) -> Result<Tokens, Failure> {
        let form = vec![("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
        let mut tokens = self.request_tokens(secret, form).await?;
        tokens.refresh.get_or_insert_with(|| refresh_token.to_owned());
        Ok(tokens)
    }

    pub async fn client_credentials(&self, secret: Option<&str>, scopes: &[String]) -> Result<Tokens, Failure> {
        let scope = scopes.join(" ");
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend((!scope.is_empty()).then_some(("scope", &*scope)));
        self.request_tokens(secret, form).await
    }

    /// RFC 7009. The error is why the tokens may still be valid.
    pub async fn revoke(&self, secret: Option<&str>, tokens: &Tokens) -> Result<(), String> {
        let endpoint = self.revocation_endpoint.as_ref().ok_or("the issuer offers no revocation")?;
        let revoke = async |token, kind| match self
            .post(endpoint, secret, vec![("token", token), ("token_type_hint", kind)])
            .await?
        {
            (status, _) if status.is_success() => Ok(()),
            (status, reply) => Err(refusal(status, &reply)),
        };
        let Some(refresh) = &tokens.refresh else { return revoke(&tokens.access, "access_token").await };
        revoke(refresh, "refresh_token").await?;
        // Many issuers can't revoke an access token, and many end it together with its refresh token.
        let _ = revoke(&tokens.access, "access_token").await;
        Ok(())
    }

    async fn request_tokens<'a>(
        &'a self,
        secret: Option<&'a str>,
        mut form: Vec<(&'a str, &'a str)>,
    ) -> Result<Tokens, Failure> {
        form.push(("resource", &self.resource));
        let asked_at = SystemTime::now();
        let (status, reply) = self.post(&self.token_endpoint, secret, form).await.map_err(Failure::Passing)?;
        Tokens::from_reply(&reply, asked_at).filter(|_| status.is_success()).ok_or_else(|| classify(status, &reply))
    }

    async fn post<'a>(
        &'a self,
        endpoint: &str,
        configured_secret: Option<&'a str>,
        mut form: Vec<(&'a str, &'a str)>,
    ) -> Result<(StatusCode, Value), String> {
        // Building a client reads the system's certificates, and one kept for a request an hour is wasted memory.
        let builder = reqwest::Client::builder().redirect(redirect::Policy::none()).timeout(REQUEST_DEADLINE);
        let mut builder = builder.user_agent(concat!("mcpd/", env!("CARGO_PKG_VERSION")));
        let endpoint = Url::parse(endpoint).map_err(describe)?;
        let mut unreachable = None;
        if let Some(name) = endpoint.domain() {
            // With no address the request is still made, since a proxy looks the name up by itself.
            let addresses = self.addresses(name).await.map_err(|why| unreachable = Some(why)).unwrap_or_default();
            builder = builder.resolve_to_addrs(name, &addresses);
        }
        let http = tokio::task::spawn_blocking(|| builder.build()).await.map_err(describe)?.map_err(describe)?;

        let mut request = http.post(endpoint).header(ACCEPT, "application/json");
        let encode = |text: &str| byte_serialize(text.as_bytes()).collect::<String>();
        match self.secret.as_deref().or(configured_secret) {
            Some(secret) if self.secret_in_body => form.extend([("client_id", &*self.id), ("client_secret", secret)]),
            Some(secret) => request = request.basic_auth(encode(&self.id), Some(encode(secret))),
            None => form.push(("client_id", &self.id)),
        }
        let mut response = (request.form(&form).send().await)
            .map_err(|error| unreachable.unwrap_or_else(|| describe(error.without_url())))?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(describe)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_REPLY_BYTES {
                return Err("its reply is larger than 1 MiB".into());
            }
        }
        Ok((response.status(), serde_json::from_slice(&body).unwrap_or_default()))
    }

    /// Those of a host's addresses at which this server's issuer may be. The resource has the server's origin.
    async fn addresses(&self, name: &str) -> Result<Vec<SocketAddr>, String> {
        let policy = address_policy(&Url::parse(&self.resource).map_err(describe)?);
        let found = timeout(LOOKUP_DEADLINE, lookup_host((name, 0))).await.unwrap_or_else(|late| Err(late.into()));
        let found = found.map_err(|error| format!("can't look up {name}: {error}"))?;
        let allowed: Vec<_> = found.filter(|address| policy.allows_resolved_ip(address.ip())).collect();
        if allowed.is_empty() {
            return Err(format!("{name} is at an address that a remote server may not name"));
        }
        Ok(allowed)
    }
}

/// Where a server's issuer may be.
pub fn address_policy(server: &Url) -> OAuthAddressPolicy {
    OAuthAddressPolicy::new(server).allowing_private_addresses()
}

/// Only an OAuth error is the issuer's own word; a bare status may be a proxy's or a captive portal's.
fn classify(status: StatusCode, reply: &Value) -> Failure {
    let passing = |code| matches!(code, "server_error" | "temporarily_unavailable" | "slow_down");
    // GitHub sends its errors with 200.
    if matches!(status.as_u16(), 200 | 400 | 401 | 403) && reply["error"].as_str().is_some_and(|code| !passing(code)) {
        Failure::Refused(refusal(status, reply))
    } else {
        Failure::Passing(refusal(status, reply))
    }
}

fn refusal(status: StatusCode, reply: &Value) -> String {
    match (reply["error"].as_str(), reply["error_description"].as_str()) {
        (Some(code), Some(description)) => quote(&format!("{code}: {description}")),
        (Some(code), None) => quote(code),
        (None, _) if status.is_success() => "its reply holds no token".into(),
        (None, _) => format!("HTTP {status}"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_oauth_error_is_a_definite_refusal() {
        let refused =
            |status, reply| matches!(classify(StatusCode::from_u16(status).unwrap(), &reply), Failure::Refused(_));
        assert!(refused(400, json!({"error": "invalid_grant"})));
        assert!(refused(401, json!({"error": "invalid_client"})));
        assert!(refused(200, json!({"error": "bad_refresh_token"})));
        assert!(!refused(400, json!({"error": "temporarily_unavailable"})));
        assert!(!refused(503, json!({"error": "invalid_grant"})));
        assert!(!refused(429, json!({"error": "rate_limited"})));
        assert!(!refused(404, json!({"error": "no route"})));
        assert!(!refused(403, Value::Null));
        assert!(!refused(200, Value::Null));
    }

    #[tokio::test]
    async fn a_name_for_loopback_gets_credentials_only_from_a_server_on_loopback() {
        #[expect(deprecated, reason = "ring is the provider that the workspace builds")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let token_endpoint = format!("http://localhost:{}/token", listener.local_addr().unwrap().port());
        let issuer = axum::Router::new().fallback(async || r#"{"access_token":"a-token-of-the-address-test"}"#);
        tokio::spawn(axum::serve(listener, issuer).into_future());
        let client = |resource: &str| Client {
            issuer: String::new(),
            token_endpoint: token_endpoint.clone(),
            revocation_endpoint: None,
            resource: resource.into(),
            id: "robot".into(),
            secret: None,
            secret_in_body: false,
        };
        assert!(client("http://127.0.0.1/mcp").client_credentials(None, &[]).await.is_ok());
        let refused = client("http://mcp.example.com/mcp").client_credentials(None, &[]).await;
        assert!(matches!(refused, Err(Failure::Passing(cause)) if cause.contains("may not name")));
    }

    #[test]
    fn lifetimes_are_read_as_issuers_write_them() {
        let state = |expires_in: Value, age| {
            let reply = json!({"access_token": "a-token-of-the-lifetime-test", "expires_in": expires_in});
            let tokens = Tokens::from_reply(&reply, SystemTime::now() - Duration::from_secs(age)).unwrap();
            (tokens.due(), tokens.expired())
        };
        assert_eq!(state(json!(3600), 3000), (false, false));
        assert_eq!(state(json!(3600), 3550), (true, false));
        assert_eq!(state(json!("3600"), 3601), (true, true));
        assert_eq!(state(json!(3599.5), 3601), (true, true));
        assert_eq!(state(json!(60), 20), (false, false));
        for unlimited in [json!(0), Value::Null, json!(u64::MAX)] {
            assert_eq!(state(unlimited, 1_000_000), (false, false));
        }
    }
}
